"""Server-sent events, cut into frames in linear time however the bytes are split."""

from __future__ import annotations

from codecs import BOM_UTF8

from ..core.json_values import as_name, dumps
from ..core.values import Json

# The bytes to pass on, the event's name, and its data. A frame with no data keeps the connection alive.
Frame = tuple[bytes, bytes, bytes]
UNFRAMED = b"(unframed)"
"""The name of a block that is JSON or a web page, and not an event."""


class Framing:
    is_sse = True

    def __init__(self) -> None:
        self.pending = bytearray()
        self._after_cr = False

    @staticmethod
    def encode(data: Json | None) -> bytes:
        """One frame. None is the mark that ends a stream."""
        if data is None:
            return b"data: [DONE]\n\n"
        frame = b"data: %b\n\n" % dumps(data)
        return b"event: %b\n%b" % (as_name(data["type"]).encode(), frame) if "type" in data else frame

    def split(self, chunk: bytes) -> list[bytes]:
        """The blocks that `chunk` completes."""
        if self._after_cr or b"\r" in chunk:
            chunk = chunk.removeprefix(b"\n") if self._after_cr else chunk
            self._after_cr = chunk[-1:] == b"\r"
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if pending := self.pending:
            searched = len(pending) - 1
            pending += chunk
            if pending.find(b"\n\n", searched) < 0:
                return []
            chunk = bytes(pending)
            pending.clear()
        blocks = chunk.split(b"\n\n")
        pending += blocks.pop()
        return blocks

    def frame(self, block: bytes) -> Frame:
        if block[:7] == b"data: {" and b"\n" not in block:
            return block + b"\n\n", b"", block[6:]
        first, _, rest = block.partition(b"\n")
        if first[:7] == b"event: " and rest[:7] == b"data: {" and b"\n" not in rest:
            return block + b"\n\n", first[7:].strip(), rest[6:]
        block = block.removeprefix(BOM_UTF8).strip(b"\n")
        if block.lstrip()[:1] in (b"{", b"[", b"<"):
            return b"", UNFRAMED, block
        name, data = b"", []
        for line in block.split(b"\n"):
            field, _, value = line.partition(b":")
            if field == b"data":
                data.append(value.removeprefix(b" "))
            elif field == b"event":
                name = value.strip()
            elif field == b"error":  # older llama.cpp servers
                name = field
                data.append(value)
        text = b"\n".join(data)
        if text.strip() not in (b"", b"null") and (name not in (b"ping", b"keepalive") or text[:1] == b"{"):
            return block + b"\n\n", name, text
        is_comment = block[:1] == b":" and block.isascii() and b"\n" not in block
        return block + b"\n\n" if is_comment else b"", name, b""  # SDKs crash on other frames that have no data
