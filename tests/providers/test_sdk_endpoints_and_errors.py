"""The installed SDKs' own lists. When one of these fails, an SDK has an entry that nobody has decided yet."""

import re
from functools import cache
from pathlib import Path

import anthropic
import openai
import pytest
from google import genai

from tryspan.providers.endpoints import UNREAD
from tryspan.providers.failures import failure_of
from tryspan.providers.gemini.interactions import Interaction
from tryspan.providers.openai.sessions import Session
from tryspan.providers.openai.work import AssistantRun
from tryspan.providers.routes import route_of

ROOTS = {
    name: Path(module.__file__).parent
    for name, module in (("openai", openai), ("anthropic", anthropic), ("gcp.gemini", genai))
}
# POSTs that make or change something, and so are sent once. A name covers all under it, unless it ends in $.
ACTS = {
    "openai": """agents assistants audio/voice_consents audio/voices batches chat/completions/X$ chatkit containers
        conversations evals files fine_tuning/checkpoints fine_tuning/jobs live organization projects realtime/calls
        skills threads uploads vaults vector_stores videos webhook_endpoints""",
    "anthropic": """agents compliance deployments dreams environments files memory_stores messages/batches
        organizations sessions skills tunnels user_profiles vaults""",
    "gcp.gemini": """agents batchPredictionJobs cachedContents credentials environments fileSearchStores files:register
        triggers tunedModels tuningJobs upload voices webhooks X:asyncBatchEmbedContent X:batchGenerateContent
        X:importFile X:predictLongRunning""",
}
# For these, the status and the type that come with them say all that matters.
LEFT_TO_THE_STATUS = """claude_code_key_creator_not_member claude_code_version_too_old cmek_context_unavailable
    cmek_key_disabled cmek_key_network_blocked cmek_key_unreachable cmek_not_approved inference_geo_required
    linked_billing_required linked_organization_billing_unavailable organization_media_urls_disabled
    organization_type_not_supported organization_url_fetch_disabled parent_organization_required ramp_limit_exceeded
    request_body_encoding_invalid request_body_encoding_unsupported request_body_too_large_after_decoding
    request_json_values_limit_exceeded sandbox_egress_restricted skill_name_taken storage_not_ready
    unsupported_charset workspace_human_review_disabled conflict_error"""


@cache
def sources(sdk, pattern):
    return [path.read_text(encoding="utf-8") for path in ROOTS[sdk].glob(pattern)]


def found(sdk, files, pattern):
    return {each for text in sources(sdk, files) for each in re.findall(pattern, text)}


def literals(sdk, files, name):
    lists = found(sdk, files, rf"\b{name}\b[\w:= \[\n]*Literal\[([^\]]+)\]")
    return {word for each in lists for word in re.findall(r'"([^"]+)"', each)}


def posts_of(sdk):
    if sdk != "gcp.gemini":
        return found(sdk, "resources/**/*.py", r'self\._post\(\s*(?:#.*\s*)?(?:path_template\(\s*)?f?"(/[^"]+)"')
    paths = found(sdk, "_gaos/*.py", r'method="POST",\s*path="([^"]+)"')
    for text in sources(sdk, "*.py"):
        for function in re.split(r"\n\s+(?:async )?def ", text):
            if re.search(r"request(_streamed)?\(\s*['\"]post['\"]", function):
                paths |= set(re.findall(r"(?:path|endpoint_url) = \(?\s*f?'([^']+)'", function))
    return {path for path in paths if not path.startswith("{path}")}


@pytest.mark.parametrize("sdk", ROOTS)
def test_every_post_is_read_or_safe_to_repeat_or_known_to_act(sdk):
    paths = {re.sub(r"^/?(v1/|\{api_version\}/)?|\?.*", "", path) for path in posts_of(sdk)}
    paths = {re.sub(r"\{+\w+\}+", "X", path) for path in paths}
    acts = re.compile(rf"({'|'.join(ACTS[sdk].split())})(/|$)")
    routes = {path: route_of("POST", f"https://x.example/v1/{path}", sdk) for path in paths}
    unread = {path for path, route in routes.items() if route.dialect is UNREAD and not route.safe_to_repeat}
    assert len(paths) > 10
    assert sorted(path for path in unread if not acts.match(path)) == []
    repeated = {path for path, route in routes.items() if route.safe_to_repeat is True and acts.match(path)}
    assert sorted(path for path in repeated if not re.search(r"(cancel|validate_\w+|search)$", path)) == []


@pytest.mark.parametrize(
    ("sdk", "files", "name", "is_in_every_version"),
    [
        ("openai", "types/responses/response_error.py", "code", True),
        ("openai", "types/beta/threads/run.py", "code", True),
        ("openai", "types/beta/*_response_error.py", "code", False),
        ("openai", "types/beta/session_turn_error.py", "code", False),
        ("anthropic", "types/shared/*error*.py", "(?:type|ErrorType)", True),
        ("anthropic", "types/shared/*_details.py", "error_code", False),
    ],
)
def test_every_error_code_has_a_category(sdk, files, name, is_in_every_version):
    codes = literals(sdk, files, name) - {"error"}
    assert codes or not (is_in_every_version or sources(sdk, files))
    unknown = {code for code in codes if failure_of({"error": {"code": code}}).category == "unknown"}
    assert sorted(unknown - set(LEFT_TO_THE_STATUS.split())) == []


def test_every_status_that_gemini_retries_is_transient():
    (listed,) = found("gcp.gemini", "_api_client.py", r"_RETRY_HTTP_STATUS_CODES = \(((?:\s*\d+,.*)+)")
    categories = {failure_of(None, int(status)).category for status in re.findall(r"(?m)^\s*(\d+),", listed)}
    assert categories and categories <= {"timeout", "rate_limited", "overloaded", "server_error"}


@pytest.mark.parametrize(
    ("sdk", "files", "name", "dialect"),
    [
        ("openai", "types/beta/threads/run_status.py", "RunStatus", AssistantRun()),
        ("openai", "types/beta/agent_session.py", "status", Session()),
        ("gcp.gemini", "_gaos/types/interactions/interaction.py", "InteractionStatus", Interaction()),
    ],
)
def test_every_status_of_work_has_a_meaning(sdk, files, name, dialect):
    statuses = literals(sdk, files, name)
    assert statuses or not sources(sdk, files)
    assert [
        each for each in statuses if each not in dialect.statuses and not dialect.failure_in({"status": each})
    ] == []
