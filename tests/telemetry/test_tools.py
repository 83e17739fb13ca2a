import inspect

import pytest
from support.sdks import done

import tryspan


async def test_a_block_is_the_parent_of_what_runs_in_it(chat, llm_spans):
    chat.provider.script("Hello")
    with tryspan.operation(id="t", attributes={"tenant": "a"}), tryspan.tool("lookup", call_id="c1"):
        await chat.ask(chat.wrap())
    (span,) = [each for each in llm_spans.spans if each.name == "execute_tool lookup"]
    assert llm_spans.calls[0].span.parent.span_id == span.context.span_id
    wanted = {"tenant": "a", "tryspan.operation.id": "t", "gen_ai.tool.name": "lookup", "gen_ai.tool.call.id": "c1"}
    assert wanted.items() <= span.attributes.items()


@pytest.mark.parametrize(("decorate", "name"), [(tryspan.tool, "tide"), (tryspan.tool("sea"), "sea")])
async def test_a_decorated_function_keeps_its_signature_and_hides_its_error(llm_spans, sync, decorate, name):
    def tide(port: str):
        return {"Cork": "high"}[port]

    async def tide_async(port: str):
        return tide(port)

    tide_async.__name__ = "tide"
    traced = decorate(tide if sync else tide_async)
    assert inspect.signature(traced) == inspect.signature(tide) and inspect.iscoroutinefunction(traced) != sync
    assert await done(traced("Cork")) == "high"
    with pytest.raises(KeyError):
        await done(traced("a private port"))
    assert [(each.name, each.attributes.get("error.type")) for each in llm_spans.spans] == [
        (f"execute_tool {name}", None),
        (f"execute_tool {name}", "KeyError"),
    ]
    assert "private" not in llm_spans.spans[1].to_json()


def test_misuse_is_named():
    with pytest.raises(TypeError, match="generator"):
        tryspan.tool(lambda: (yield))
    with pytest.raises(TypeError, match="name"), tryspan.tool():
        pass


def test_a_function_that_is_given_with_options_keeps_them(llm_spans):
    tryspan.tool(len, call_id="c1", operation=tryspan.operation("t"))([])
    llm_spans.assert_tool(name="len", call_id="c1", operation_id="t")
