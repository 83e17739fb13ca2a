"""An SDK that is missing, or that has moved a private name, gives an error and never an unguarded client."""

import sys

import pytest
from google import genai

import tryspan
from tryspan.providers import sdk_loop
from tryspan.providers.anthropic import seam as claude
from tryspan.providers.gemini import seam as gemini


@pytest.mark.parametrize("name", ["openai", "anthropic"])
def test_a_client_with_no_http_client_to_replace(provider, name):
    client = getattr(provider, name)()
    client._http = vars(client).pop("_client")
    with pytest.raises(TypeError, match=rf"in {name} \d.* has no _client"):
        tryspan.wrap(client)


def test_a_client_that_no_longer_sends_through_its_http_client(provider):
    client = provider.openai()
    client.__class__ = type("OpenAI", (type(client),), {"_client": property(lambda _: None, lambda *_: None)})
    with pytest.raises(TypeError, match="cannot guard"):
        tryspan.wrap(client)


@pytest.mark.parametrize("name", gemini._API_CLIENT)
def test_each_private_name_of_genai(provider, monkeypatch, name):
    client = provider.gemini()
    api = client._api_client
    with monkeypatch.context() as patch:
        patch.delattr(api if name in vars(api) else type(api), name)
        with pytest.raises(TypeError, match=f"has no {name}"):
            tryspan.wrap(client)
    assert isinstance(tryspan.wrap(client), genai.Client)


@pytest.mark.parametrize(("package", "extra"), [("anthropic", "anthropic"), ("google", "gemini")])
def test_a_missing_extra_is_named(provider, monkeypatch, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"tryspan.providers.{extra}.seam", raising=False)
    with pytest.raises(ImportError, match=rf"tryspan\[{extra}\]"):
        getattr(provider, extra)()


@pytest.mark.parametrize(
    ("package", "name"),
    [*(("openai", each) for each in sdk_loop.NAMES), *(("anthropic", each) for each in claude.NAMES)],
)
def test_each_private_name_of_the_other_two(provider, monkeypatch, package, name):
    client = getattr(provider, package)()
    for kind in type(client).__mro__:
        if name in vars(kind):
            monkeypatch.delattr(kind, name)
    with pytest.raises(TypeError, match=f"has no {name}"):
        tryspan.wrap(client)
