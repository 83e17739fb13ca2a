import asyncio
import gc
import inspect
import os

import pytest
from support.sdks import APIS, Sdk, done

from tryspan.testing import FakeLLM
from tryspan_exporters import InMemoryExporter

for name in list(os.environ):
    if name.startswith(("OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "AZURE_", "AWS_", "OTEL_")):
        del os.environ[name]
os.environ["NO_PROXY"] = "127.0.0.1,localhost"


def pytest_collection_finish():
    gc.freeze()  # or every collection walks the three SDKs, for a tenth of the run


def pytest_pyfunc_call(pyfuncitem):
    """Tests are coroutines, so that one body serves the sync and the async client."""
    if inspect.iscoroutinefunction(pyfuncitem.obj):
        names = inspect.signature(pyfuncitem.obj).parameters
        asyncio.run(_run(pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in names})))
        return True
    return None


async def _run(test):
    complaints = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: complaints.append(context))
    await test
    assert not complaints


@pytest.fixture(autouse=True)
def nothing_logs_a_complaint(caplog):
    """Catches spans ended twice, contexts that cannot be detached, and listeners that raise."""
    yield
    records = caplog.get_records("call")
    complaints = [each for each in records if each.name.startswith("opentelemetry.") or " raised " in each.message]
    assert not complaints


@pytest.fixture(autouse=True)
def no_thread_for_the_platform(monkeypatch):
    """An async client's first call looks that up in a thread, which reorders tasks and slows the fake clock."""
    for sdk in ("openai", "anthropic"):
        monkeypatch.setattr(f"{sdk}._base_client.asyncify", lambda function: lambda: done(function()))


@pytest.fixture
def provider():
    return FakeLLM()


@pytest.fixture
def spans():
    return InMemoryExporter()


@pytest.fixture(params=[True, False], ids=["sync", "async"])
def sync(request):
    return request.param


@pytest.fixture(params=APIS)
def sdk(request, sync, provider, spans):
    """Each API that generates text, through its real SDK."""
    return Sdk(request.param, sync, provider, spans)


@pytest.fixture
def chat(sync, provider, spans):
    return Sdk("chat", sync, provider, spans)
