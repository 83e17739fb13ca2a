import pytest
from support.sdks import Sdk


@pytest.fixture
def tasks(provider, spans):
    return Sdk("chat", False, provider, spans)
