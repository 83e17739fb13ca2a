"""The garbage collector may end a dropped stream on any line of another call's accounting."""

import gc
import sys
from itertools import count

import tryspan
from tryspan.core.spend import account

MESSAGES = [{"role": "user", "content": "Hi"}]


def collect_at(line, lines):
    def trace(frame, event, _):
        if frame.f_code.co_filename != account.__file__:
            return None
        if event == "line" and next(lines) == line:
            gc.collect(0)
        return trace

    return trace


def test_each_charge_counts_once_wherever_the_collector_runs(provider, request):
    provider.always("one two three")
    client, tracer = tryspan.wrap(provider.openai()), sys.gettrace()
    request.addfinalizer(gc.enable)
    gc.disable()
    for line in count():
        limit, lines = tryspan.SpendLimit(tokens=10**9), count()
        with tryspan.operation(spend_limit=limit) as operation:
            cycle = [client.chat.completions.create(model="m", messages=MESSAGES, stream=True)]
            cycle.append(cycle)
            del cycle
            sys.settrace(collect_at(line, lines))
            try:
                client.chat.completions.create(model="m", messages=MESSAGES)
            finally:
                sys.settrace(tracer)
            gc.collect(0)
            assert len(operation.calls) == 2
        if line == 0:
            expected = limit.spent
            assert expected > operation.calls[1].usage.input_tokens + operation.calls[1].usage.output_tokens
        assert limit.spent == expected, line
        if next(lines) <= line:
            break
    assert line > 50
