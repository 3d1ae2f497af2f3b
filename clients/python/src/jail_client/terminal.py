"""A command on a terminal. Closing it kills the command's jail."""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack
from typing import Any, Self

from websockets.asyncio.client import ClientConnection as AsyncConnection
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from ._decode import decode
from .errors import ConnectionFailed, connecting, from_failure
from .models import Exit


class _State:
    exit: Exit | None = None
    """How the command ended, once all of its output has been read."""

    _closed = False

    def _take(self, message: str | bytes | ConnectionClosed) -> bytes:
        if isinstance(message, bytes):
            return message
        if isinstance(message, str):
            if failure := json.loads(message).get("failure"):
                raise from_failure(failure)
            self.exit = decode(Exit, message, "exit")
        elif self.exit is None and not self._closed:
            raise ConnectionFailed("the terminal broke off") from message
        return b""


def _size(rows: int, columns: int) -> str:
    return json.dumps({"rows": rows, "columns": columns})


class Terminal(_State):
    def __init__(self, options: dict[str, Any]) -> None:
        self._stack = ExitStack()
        with connecting():
            self._socket = self._stack.enter_context(connect(**options))

    def read(self, timeout: float | None = None) -> bytes:
        """The next output, or nothing at the end. Raises `TimeoutError` if none comes in time."""
        try:
            return self._take(self._socket.recv(timeout))
        except ConnectionClosed as closed:
            return self._take(closed)

    def write(self, keys: bytes) -> None:
        with connecting():
            self._socket.send(keys, text=False)

    def resize(self, rows: int, columns: int) -> None:
        with connecting():
            self._socket.send(_size(rows, columns))

    def close(self) -> None:
        self._closed = True
        self._stack.close()

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.read, b"")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncTerminal(_State):
    def __init__(self, socket: AsyncConnection) -> None:
        self._socket = socket

    async def read(self) -> bytes:
        """The next output, or nothing at the end."""
        try:
            return self._take(await self._socket.recv())
        except ConnectionClosed as closed:
            return self._take(closed)

    async def write(self, keys: bytes) -> None:
        with connecting():
            await self._socket.send(keys, text=False)

    async def resize(self, rows: int, columns: int) -> None:
        with connecting():
            await self._socket.send(_size(rows, columns))

    async def close(self) -> None:
        self._closed = True
        await self._socket.close()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while output := await self.read():
            yield output

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
