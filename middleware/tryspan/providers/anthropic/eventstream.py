"""Bedrock sends events in AWS's binary frames. botocore reads them, and the SDK needs it for Bedrock anyway."""

from __future__ import annotations

import json
from base64 import b64decode, b64encode
from importlib import import_module
from struct import error as StructError, pack
from zlib import crc32

from ...core.errors import Fault
from ...core.json_values import as_dict, as_text, dumps, loads
from ...core.values import Category, Failure, Json
from ...streams.sse import Frame, Framing

_LENGTH_BYTES = 4
_SHORTEST_FRAME = 16
_STRING = 7
_HEADERS = b"".join(
    pack(">B", len(name)) + name + pack(">BH", _STRING, len(value)) + value
    for name, value in {b":event-type": b"chunk", b":message-type": b"event"}.items()
)


class EventStreamFraming(Framing):
    is_sse = False

    @staticmethod
    def encode(data: Json | None) -> bytes:
        """The lengths and their checksum, the headers, the payload, and the checksum of it all."""
        payload = dumps({"bytes": b64encode(dumps(data)).decode()})
        lengths = pack(">II", _SHORTEST_FRAME + len(_HEADERS) + len(payload), len(_HEADERS))
        frame = lengths + pack(">I", crc32(lengths)) + _HEADERS + payload
        return frame + pack(">I", crc32(frame))

    def split(self, chunk: bytes) -> list[bytes]:
        pending, blocks = self.pending, []
        pending += chunk
        while len(pending) >= (length := max(int.from_bytes(pending[:_LENGTH_BYTES]), _SHORTEST_FRAME)):
            blocks.append(bytes(pending[:length]))
            del pending[:length]
        return blocks

    def frame(self, block: bytes) -> Frame:
        if len(block) < _SHORTEST_FRAME or len(block) < int.from_bytes(block[:_LENGTH_BYTES]):
            return b"", b"", b""
        aws = import_module("botocore.eventstream")
        buffer = aws.EventStreamBuffer()
        buffer.add_data(block)
        try:
            message = next(buffer)
            payload = as_dict(loads(message.payload or b"{}"))
            if kind := message.headers.get(":exception-type") or message.headers.get(":error-code"):
                return b"", b"error", json.dumps({"error": {**payload, "type": str(kind)}}).encode()
            return block, b"", b64decode(as_text(payload.get("bytes")))
        except (aws.ParserError, StructError, StopIteration, LookupError, ValueError):
            raise Fault(Failure(Category.PROTOCOL, "a frame of the stream is damaged")) from None
