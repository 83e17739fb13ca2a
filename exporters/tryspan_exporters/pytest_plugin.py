"""The `fake_llm` and `llm_spans` fixtures. Every pytest run imports this, so the rest is imported on use."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from tryspan.testing import FakeLLM

    from .memory import InMemoryExporter


@pytest.fixture
def fake_llm() -> Iterator[FakeLLM]:
    """A scripted provider and a fake clock, in place of those of every client that tryspan wraps."""
    from tryspan.testing import FakeLLM

    with FakeLLM() as provider:
        yield provider


@pytest.fixture
def llm_spans() -> Iterator[InMemoryExporter]:
    """The spans of every client that tryspan wraps, as calls with their attempts."""
    from .memory import InMemoryExporter

    with InMemoryExporter() as exporter:
        yield exporter


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    """Fail a test whose script ran out or that used an unwrapped client, and show the waterfall beside any failure."""
    fixtures = getattr(item, "funcargs", {})
    verify = getattr(fixtures.get("fake_llm"), "verify", None)
    try:
        yield
    except BaseException as error:
        if (waterfall := getattr(fixtures.get("llm_spans"), "waterfall", None)) and waterfall() not in str(error):
            item.add_report_section("call", "llm_spans", waterfall())
        if verify:
            try:
                verify()
            except AssertionError as ran_out:
                item.add_report_section("call", "fake_llm", str(ran_out))
        raise
    if verify:
        verify()
