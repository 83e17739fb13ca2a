"""Walks the installed SDKs' own lists of endings and output items. A new entry fails until it is decided here."""

import json
import typing
from importlib import import_module

import pytest
from google.genai import types

from tryspan.providers.anthropic.messages import Messages
from tryspan.providers.gemini.generate import GenerateContent
from tryspan.providers.openai.chat import Chat
from tryspan.providers.openai.responses import Responses


def decided(**groups):
    return {entry: verdict for verdict, entries in groups.items() for entry in entries.split()}


def members(kind):
    """The leaves of a union, or the values of a literal."""
    inside = typing.get_args(kind)[: 1 if typing.get_origin(kind) is typing.Annotated else None]
    return [leaf for each in inside for leaf in members(each)] if inside else [kind] * (kind is not type(None))


def listed(path, field=None):
    """What the SDK's type allows, or a field of each of its members. Nothing if this release lacks the type."""
    module, _, name = path.rpartition(".")
    try:
        found = members(getattr(import_module(module), name))
    except (ImportError, AttributeError):
        return []
    return [leaf for each in found for leaf in members(each.model_fields[field].annotation)] if field else found


def read(dialect, reply):
    outcome, failure = dialect.read_whole(json.dumps(reply).encode())
    return "failed" if failure else outcome.state, outcome


def chat_ending(word):
    calls = [{"id": "a", "function": {"name": "f"}}]
    return read(Chat(), {"choices": [{"message": {"tool_calls": calls}, "finish_reason": word}]})[0]


def response_status(status, **fields):
    return read(Responses(), {"status": status, "output": [{"type": "reasoning"}], **fields})[0]


def incomplete_response(word):
    return response_status("incomplete", incomplete_details={"reason": word})


def message_ending(word):
    return read(Messages(), {"content": [{"type": "tool_use", "name": "f"}], "stop_reason": word})[0]


def candidate_ending(word):
    candidate = {"content": {"parts": [{"functionCall": {"name": "f"}}]}, "finishReason": word}
    return read(GenerateContent(), {"candidates": [candidate]})[0]


def use_of(outcome):
    return "call" if outcome.tool_calls else "text" if outcome.text else "thought" if outcome.reasoning else "other"


def output_item(kind):
    content = [{"type": "output_text", "text": "Hi"}]
    item = {"type": kind, "call_id": "a", "name": "f", "content": content}
    if kind in ("tool_search_call", "video_metadata_call", "video_read_call"):
        item["execution"] = "client"
    return use_of(read(Responses(), {"status": "completed", "output": [item]})[1])


def content_block(kind):
    return use_of(read(Messages(), {"content": [{"type": kind, "name": "f", "text": "Hi", "thinking": "Hm"}]})[1])


def part(field):
    first, *rest = field.split("_")
    given = {first + "".join(map(str.title, rest)): "Hi" if field == "text" else {"name": "f"}}
    return use_of(read(GenerateContent(), {"candidates": [{"content": {"parts": [given]}}]})[1])


LISTS = {
    chat_ending: (
        listed("openai.types.chat.chat_completion.Choice", "finish_reason")
        + listed("openai.types.chat.chat_completion_chunk.Choice", "finish_reason")
        + listed("openai.types.CompletionChoice", "finish_reason"),
        decided(completed="stop tool_calls function_call", truncated="length", refused="content_filter"),
    ),
    response_status: (
        listed("openai.types.responses.ResponseStatus"),
        decided(
            completed="completed", truncated="incomplete", accepted="queued in_progress", failed="failed cancelled"
        ),
    ),
    incomplete_response: (
        listed("openai.types.responses.response.IncompleteDetails", "reason"),
        decided(
            truncated="max_output_tokens max_messages steered reasoning_deadline_exceeded", refused="content_filter"
        ),
    ),
    message_ending: (
        listed("anthropic.types.StopReason") + listed("anthropic.types.beta.BetaStopReason"),
        decided(
            completed="end_turn stop_sequence tool_use compaction",
            truncated="max_tokens model_context_window_exceeded server_timeout pause_turn",
            refused="refusal",
            failed="schema_enforcement_failed",
        ),
    ),
    candidate_ending: (
        [each.value for each in types.FinishReason],
        decided(
            completed="STOP FINISH_REASON_UNSPECIFIED",
            truncated="MAX_TOKENS CONTINUATION UNEXPECTED_TOOL_CALL",
            refused="""SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII IMAGE_SAFETY IMAGE_RECITATION
                IMAGE_PROHIBITED_CONTENT ESCALATION PUP_LIMITED_DISABLED MODEL_ARMOR""",
            failed="""OTHER IMAGE_OTHER NO_IMAGE MALFORMED_FUNCTION_CALL MALFORMED_RESPONSE TOO_MANY_TOOL_CALLS
                MISSING_THOUGHT_SIGNATURE""",
        ),
    ),
    output_item: (
        listed("openai.types.responses.ResponseOutputItem", "type"),
        decided(
            text="message",
            call="""function_call custom_tool_call computer_call local_shell_call shell_call apply_patch_call
                tool_search_call video_metadata_call video_read_call""",
            other="""reasoning reasoning_deadline current_time_reminder compaction additional_tools configuration_update
                file_search_call web_search_call image_generation_call code_interpreter_call clock_call program
                mcp_call mcp_list_tools mcp_approval_request mcp_approval_response program_output tool_search_output
                function_call_output custom_tool_call_output computer_call_output local_shell_call_output
                shell_call_output apply_patch_call_output clock_call_output video_metadata_call_output
                video_read_call_output""",
        ),
    ),
    content_block: (
        listed("anthropic.types.ContentBlock", "type") + listed("anthropic.types.beta.BetaContentBlock", "type"),
        decided(
            text="text",
            thought="thinking",
            call="tool_use",
            other="""redacted_thinking server_tool_use mcp_tool_use mcp_tool_result mcp_tool_listing compaction fallback
                container_upload web_search_tool_result web_fetch_tool_result advisor_tool_result
                tool_search_tool_result code_execution_tool_result bash_code_execution_tool_result
                text_editor_code_execution_tool_result""",
        ),
    ),
    part: (
        list(types.Part.model_fields),
        decided(
            text="text",
            call="function_call",
            other="""thought thought_signature inline_data file_data executable_code code_execution_result tool_call
                tool_response function_response audio_transcription media_resolution media_processing part_metadata
                video_metadata speech_metadata document_metadata spreadsheet_metadata audio_metadata image_metadata""",
        ),
    ),
}


@pytest.mark.parametrize("judge", LISTS, ids=lambda judge: judge.__name__)
def test_every_entry_is_decided(judge):
    entries, decisions = LISTS[judge]
    assert entries, "the SDK has moved this list"
    assert set(entries) <= decisions.keys()
    assert {entry: judge(entry) for entry in decisions} == decisions
