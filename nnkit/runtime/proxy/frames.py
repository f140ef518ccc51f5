"""Messages on a byte stream. Each has a header and a payload, and checksums that tell damage from a wrong result.

A request's header is a pickle. A reply's is JSON, since the far side is not trusted.
`boot` runs this file before it may import numpy, so it uses only the standard library.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable
from typing import Any

GREETING = b"\0nnkit listens\0"  # whatever comes before it, such as a login banner, is no message
_SIZES = struct.Struct("<QQ?I")  # of the header and the payload; whether that is in shared memory; their checksum
_CHECKSUM = struct.Struct("<I")


class Damaged(Exception):
    """What came is not what the protocol allows."""


def pack(header: bytes, payload: Any = b"", is_shared: bool = False) -> list[Any]:
    """The buffers to write."""
    inline = b"" if is_shared else payload
    sizes = _SIZES.pack(len(header), len(payload), is_shared, zlib.crc32(inline, zlib.crc32(header)))
    return [sizes + _CHECKSUM.pack(zlib.crc32(sizes)) + header, inline]


def unpack(read: Callable[[int], Any], shared: Any, most_header: float, most_payload: float) -> tuple[bytes, Any]:
    """The next header and payload. `read(n)` returns a buffer of exactly that size."""
    start = bytes(read(_SIZES.size + _CHECKSUM.size))
    if _CHECKSUM.unpack_from(start, _SIZES.size) != (zlib.crc32(start[: _SIZES.size]),):
        raise Damaged("a message's start is garbled")
    header_size, payload_size, is_shared, checksum = _SIZES.unpack_from(start)
    if header_size > most_header or payload_size > (min(most_payload, len(shared)) if is_shared else most_payload):
        raise Damaged(f"a message of {header_size + payload_size:,} bytes is larger than any that was asked for")
    header, inline = bytes(read(header_size)), read(0 if is_shared else payload_size)
    if zlib.crc32(inline, zlib.crc32(header)) != checksum:
        raise Damaged("a message's checksum is wrong")
    return header, shared[:payload_size] if is_shared else inline
