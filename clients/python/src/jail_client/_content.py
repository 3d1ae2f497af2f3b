"""An upload's content, in pieces. A file is read from where it stands."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from typing import BinaryIO

_PIECE = 256 << 10


def blocking(content: bytes | BinaryIO | Iterable[bytes]) -> bytes | Iterator[bytes]:
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    if isinstance(content, str):
        raise TypeError("content is bytes or an open file: encode the text, or open the path")
    read = getattr(content, "read", None)
    # A generator, since httpx would take the length of anything that looks like a file.
    return (piece for piece in (iter(lambda: read(_PIECE), b"") if read else content))


def awaiting(content: bytes | BinaryIO | Iterable[bytes] | AsyncIterable[bytes]) -> bytes | AsyncIterable[bytes]:
    if isinstance(content, AsyncIterable):
        return content
    pieces = blocking(content)
    return pieces if isinstance(pieces, bytes) else _on_a_thread(pieces)


async def _on_a_thread(pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
    while (piece := await asyncio.to_thread(lambda: next(pieces, None))) is not None:
        yield piece
