"""Unit tests of an application that wraps its client at import.

pip install pytest
pytest examples/test_summarise.py
"""

import unittest

import openai
import pytest

import tryspan
from tryspan.testing import FakeLLM, faults
from tryspan_exporters import InMemoryExporter

client = tryspan.wrap(openai.OpenAI(api_key="never-sent"), retry=tryspan.Retry(deadline=60))


def summarise(text):
    stream = client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": text}], stream=True)
    return "".join(choice.delta.content or "" for chunk in stream for choice in chunk.choices)


def test_survives_throttling(fake_llm, llm_spans):
    fake_llm.script(faults.rate_limited(retry_after=20), faults.cut_stream(), "Hello")
    assert summarise("text") == "Hello"
    llm_spans.assert_call(attempts=3, state="completed")
    assert [a.category for a in llm_spans.calls[0].attempts] == ["rate_limited", "stream_interrupted", None]


def test_gives_up_at_the_deadline(fake_llm):
    fake_llm.script(faults.keep_alives("Half an"))
    with pytest.raises(openai.APITimeoutError):
        summarise("text")
    assert fake_llm.clock.elapsed == pytest.approx(60)


class WithUnittest(unittest.TestCase):
    def test_sends_the_text(self):
        fake_llm, llm_spans = self.enterContext(FakeLLM("Hello")), self.enterContext(InMemoryExporter())
        summarise("text")
        self.assertEqual(fake_llm.requests[0]["messages"][0]["content"], "text")
        llm_spans.assert_call(state="completed")
