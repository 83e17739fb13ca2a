"""A program whose greenlets overlap. Arguments: the server's URL, its protocol, and when gevent patches."""

import json
import sys
import time
import warnings

from gevent import joinall, monkey, sleep, spawn, spawn_later

url, protocol, when = sys.argv[1:]
warnings.simplefilter("ignore")  # gevent's, about patching late


def patch_at(moment):
    if when == moment:
        monkey.patch_all()


def main():
    patch_at("first")
    import openai

    from tryspan import operation, wrap

    def new_client():
        http = openai.DefaultHttpxClient(http1=protocol == "1", http2=protocol == "2", verify=False)
        return openai.OpenAI(base_url=url, api_key="sk-test", http_client=http, max_retries=0)

    def ask(client, model, deadline=None):
        started = time.monotonic()
        try:
            with operation(deadline=deadline):
                chunks = client.chat.completions.create(model=model, messages=[], stream=True)
                return "".join(each.choices[0].delta.content for each in chunks)
        except openai.APITimeoutError:
            return "in time" if deadline <= time.monotonic() - started < deadline + 2 else "out of time"

    patch_at("before wrap")
    wrapped, bare, idle = wrap(new_client()), new_client(), new_client()
    patch_at("after wrap")
    ask(wrapped, "quick"), ask(bare, "quick")
    hurried = [spawn(ask, wrapped, "stalled", 0.2), spawn_later(0.05, ask, wrapped, "silent", 0.3)]
    patient = [spawn_later(0.1, ask, client, "paused") for client in (wrapped, bare)]
    joinall(hurried)
    sleep(0.05)
    after = [ask(wrapped, "quick"), ask(idle, "release")]
    print(json.dumps([each.get() for each in hurried + patient] + after))


main()
