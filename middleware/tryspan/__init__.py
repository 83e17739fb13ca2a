"""Every call to an LLM ends in a state you can name, and the trace proves it. Start with `tryspan.wrap`."""

from importlib import import_module
from typing import TYPE_CHECKING

# Each module is imported when one of its names is first used.
_NAMES = {
    ".client": "AsyncChatClient AsyncClient ChatClient ChatResponse Client",
    ".core.body": "Body",
    ".core.call": "Call Reply",
    ".core.chain": "Chain",
    ".core.clock": "Clock drive",
    ".core.credentials": "Credential",
    ".core.errors": """ConfigError Error Fault PermanentError RetryExhaustedError SpendLimitError StreamError
        StreamLimitError TransientError""",
    ".core.journal": "Attempt Journal Listener",
    ".core.layer": "Middleware Next",
    ".core.operations": "Operation operation",
    ".core.records": "record",
    ".core.request": "Request Target",
    ".core.spend.limit": "SpendLimit",
    ".core.spend.prices": "Price",
    ".core.values": "Advice AttemptRecord CallRecord Category Failure Outcome State StopReason ToolCall Usage",
    ".health": "status",
    ".instrumenting": "instrument uninstrument",
    ".ledger": "KeyConflict Ledger OutcomeUnknown StoreError",
    ".middlewares.breaker": "Breaker",
    ".middlewares.classify": "Classify",
    ".middlewares.fallbacks": "Fallback Fallbacks",
    ".middlewares.hedge": "Hedge",
    ".middlewares.keys": "Keys",
    ".middlewares.pace": "Pace",
    ".middlewares.retry": "Retry",
    ".middlewares.stream_guard": "StreamGuard",
    ".providers.dialect": "Dialect",
    ".providers.routes": "register_dialect",
    ".streams.events": "Event Kind ToolPiece",
    ".telemetry.logs": "Logs",
    ".telemetry.metrics": "Metrics",
    ".telemetry.tools": "tool",
    ".telemetry.tracing": "Tracing",
    ".wrapping": "with_options wrap",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}

if TYPE_CHECKING:
    from .client import (
        AsyncChatClient as AsyncChatClient,
        AsyncClient as AsyncClient,
        ChatClient as ChatClient,
        ChatResponse as ChatResponse,
        Client as Client,
    )
    from .core.body import Body as Body
    from .core.call import Call as Call, Reply as Reply
    from .core.chain import Chain as Chain
    from .core.clock import Clock as Clock, drive as drive
    from .core.credentials import Credential as Credential
    from .core.errors import (
        ConfigError as ConfigError,
        Error as Error,
        Fault as Fault,
        PermanentError as PermanentError,
        RetryExhaustedError as RetryExhaustedError,
        SpendLimitError as SpendLimitError,
        StreamError as StreamError,
        StreamLimitError as StreamLimitError,
        TransientError as TransientError,
    )
    from .core.journal import Attempt as Attempt, Journal as Journal, Listener as Listener
    from .core.layer import Middleware as Middleware, Next as Next
    from .core.operations import Operation as Operation, operation as operation
    from .core.records import record as record
    from .core.request import Request as Request, Target as Target
    from .core.spend.limit import SpendLimit as SpendLimit
    from .core.spend.prices import Price as Price
    from .core.values import (
        Advice as Advice,
        AttemptRecord as AttemptRecord,
        CallRecord as CallRecord,
        Category as Category,
        Failure as Failure,
        Outcome as Outcome,
        State as State,
        StopReason as StopReason,
        ToolCall as ToolCall,
        Usage as Usage,
    )
    from .health import status as status
    from .instrumenting import instrument as instrument, uninstrument as uninstrument
    from .ledger import (
        KeyConflict as KeyConflict,
        Ledger as Ledger,
        OutcomeUnknown as OutcomeUnknown,
        StoreError as StoreError,
    )
    from .middlewares.breaker import Breaker as Breaker
    from .middlewares.classify import Classify as Classify
    from .middlewares.fallbacks import Fallback as Fallback, Fallbacks as Fallbacks
    from .middlewares.hedge import Hedge as Hedge
    from .middlewares.keys import Keys as Keys
    from .middlewares.pace import Pace as Pace
    from .middlewares.retry import Retry as Retry
    from .middlewares.stream_guard import StreamGuard as StreamGuard
    from .providers.dialect import Dialect as Dialect
    from .providers.routes import register_dialect as register_dialect
    from .streams.events import Event as Event, Kind as Kind, ToolPiece as ToolPiece
    from .telemetry.logs import Logs as Logs
    from .telemetry.metrics import Metrics as Metrics
    from .telemetry.tools import tool as tool
    from .telemetry.tracing import Tracing as Tracing
    from .wrapping import with_options as with_options, wrap as wrap
else:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'tryspan' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_MODULES[name], __name__), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, *globals()]
