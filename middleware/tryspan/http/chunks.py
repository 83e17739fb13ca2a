"""Taking the plain, whole chunks of an HTTP/1.1 stream around its parser, which is the dearest step of each.

The parser, h11, reads everything else: a chunk in pieces, the last one, and whatever is malformed. Private names used:
the way from a response to its parser, and the parser's `_receive_buffer`.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from .shipped import is_shipped

_HEAD = re.compile(rb"0{0,8}([1-9a-fA-F][0-9a-fA-F]{0,7})\r\n")
_END = b"\r\n"
_READ_BYTES = 64 * 1024
_MOST_WRAPPERS = 6
_LIBRARIES = "httpx.", "httpx2.", "httpcore.", "httpcore2."
_GONE_AROUND = "_receive_response_body", "_receive_event"


class Chunks:
    is_between = False
    """The parser stands between two chunks and has nothing to read, so the next bytes need not pass through it."""

    def __init__(self, parser: Any, network: Any, timeouts: Mapping[str, Any]) -> None:
        self._parser, self._network, self._timeouts = parser, network, timeouts

    def receive(self) -> Any:
        """The next bytes of the socket, sync or async, for `unframed`."""
        return self._network.read(_READ_BYTES, self._timeouts.get("read"))

    def backlog(self) -> bytes:
        """After the parser has given data: that of the whole chunks which it holds already."""
        held: bytes = self._parser.trailing_data[0]
        if not held.startswith(_END):  # in the middle of a chunk, it holds nothing
            return b""
        self._parser._receive_buffer.maybe_extract_at_most(len(held))
        self._parser.receive_data(_END)
        self.is_between = True
        return self.unframed(held[2:]) if held != _END else b""

    def unframed(self, received: bytes) -> bytes:
        """The data of the whole chunks that `received` starts with. The parser gets the rest, and an empty read."""
        pieces, taken = [], 0
        while head := _HEAD.match(received, taken):
            start = head.end()
            end = start + int(head[1], 16)
            if received[end : end + 2] != _END:
                break
            pieces.append(received[start:end])
            taken = end + 2
            if taken == len(received):
                return b"".join(pieces)
        self._parser.receive_data(received[taken:])
        self.is_between = False
        return b"".join(pieces)


def chunks_of(response: Any, timeouts: Mapping[str, Any], blocking: bool) -> Chunks | None:
    """None on a transport that is not as expected, or under someone's stream, patch or trace, which must see all."""
    stream = response.stream
    for _ in range(_MOST_WRAPPERS):
        if not is_shipped(getattr(type(stream), "__iter__" if blocking else "__aiter__", None), _LIBRARIES):
            return None
        if not (inner := getattr(stream, "_stream", None) or getattr(stream, "_httpcore_stream", None)):
            break
        stream = inner
    connection, network = getattr(stream, "_connection", None), response.extensions.get("network_stream")
    parser: Any = getattr(connection, "_h11_state", None)
    as_expected = (
        network
        and hasattr(getattr(parser, "_receive_buffer", None), "maybe_extract_at_most")
        and all(is_shipped(getattr(connection, name, None), _LIBRARIES) for name in _GONE_AROUND)
        and all(is_shipped(method, "h11.") for method in (parser.next_event, parser.receive_data))
        and "trace" not in response.request.extensions
    )
    return Chunks(parser, network, timeouts) if as_expected else None
