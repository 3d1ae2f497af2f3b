"""Answers that arrive over time. Leaving the `with` block, or `cancel()`, ends the work on the server too."""

import os
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

import httpx

from ._decode import decode
from .errors import ConnectionFailed, translated
from .models import Event


class _Cancellable:
    def __init__(self, response: httpx.Response) -> None:
        self._response = response
        self._cancelled = False

    def cancel(self) -> None:
        """Ends the stream, from any thread or task. A loop over it stops, and `read` and `save` raise."""
        self._cancelled = True
        # A closed response's connection may be serving another call by now.
        if not self._response.is_closed:
            with suppress(OSError):
                self._response.extensions["network_stream"].get_extra_info("socket").shutdown(socket.SHUT_RDWR)

    @contextmanager
    def _until_cancelled(self) -> Iterator[None]:
        try:
            with translated():
                yield
        except ConnectionFailed:
            if not self._cancelled:
                raise

    def _require_whole(self) -> None:
        if self._cancelled:
            raise ConnectionFailed("the stream was cancelled")

    @contextmanager
    def _replacing(self, path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
        part = Path(path).with_name(f".{secrets.token_hex(8)}.part")
        try:
            with part.open("xb") as file:
                yield file
            self._require_whole()
            part.replace(path)
        finally:
            part.unlink(missing_ok=True)


class _Stream(_Cancellable):
    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._response.close()


class _AsyncStream(_Cancellable):
    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._response.aclose()


class Bytes(_Stream):
    """A download or an archive. If it breaks off, reading it raises `ConnectionFailed`."""

    def __iter__(self) -> Iterator[bytes]:
        with self, self._until_cancelled():
            for chunk in self._response.iter_bytes():
                if self._cancelled:
                    return
                yield chunk

    def read(self) -> bytes:
        content = b"".join(self)
        self._require_whole()
        return content

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a local file, whole or not at all."""
        with self, self._replacing(path) as file:
            file.writelines(self)


class AsyncBytes(_AsyncStream):
    """As `Bytes`."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async with self:
            with self._until_cancelled():
                async for chunk in self._response.aiter_bytes():
                    if self._cancelled:
                        return
                    yield chunk

    async def read(self) -> bytes:
        content = b"".join([chunk async for chunk in self])
        self._require_whole()
        return content

    async def save(self, path: str | os.PathLike[str]) -> None:
        async with self:
            with self._replacing(path) as file:
                async for chunk in self:
                    file.write(chunk)


class _Lines:
    """Splits at line feeds only: a name may hold any other character that ends a line."""

    def __init__(self) -> None:
        self._rest = b""

    def events(self, chunk: bytes) -> list[Event]:
        *lines, self._rest = (self._rest + chunk).split(b"\n")
        return [decode(Event, line) for line in lines]


class Events(_Stream):
    """The changes in a watched tree."""

    def __iter__(self) -> Iterator[Event]:
        lines = _Lines()
        with self, self._until_cancelled():
            for chunk in self._response.iter_bytes():
                yield from lines.events(chunk)


class AsyncEvents(_AsyncStream):
    """As `Events`."""

    async def __aiter__(self) -> AsyncIterator[Event]:
        lines = _Lines()
        async with self:
            with self._until_cancelled():
                async for chunk in self._response.aiter_bytes():
                    for event in lines.events(chunk):
                        yield event
