"""The client for asyncio."""

import ssl
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Sequence
from typing import Any, BinaryIO, Self, TypeVar

import httpx
from websockets.asyncio.client import connect

from . import _calls, _content, errors
from .models import Capabilities, Entry, Listing, Matches, Output, Ran, Verdict
from .streams import AsyncBytes, AsyncEvents
from .terminal import AsyncTerminal

T = TypeVar("T")


class AsyncClient:
    """As `Client`, whose methods are documented. Cancelling a task ends its call on the server too."""

    def __init__(
        self, url: str, token: str, *, timeout: float | None = None, tls: ssl.SSLContext | None = None
    ) -> None:
        self._server = _calls.Server(url, token, timeout, tls)
        with errors.translated():
            self._http = httpx.AsyncClient(**self._server.http_options())

    async def upload(
        self, path: str, content: bytes | BinaryIO | Iterable[bytes] | AsyncIterable[bytes], *, overwrite: bool = True
    ) -> Entry:
        return await self._call(_calls.upload(path, overwrite), _content.awaiting(content))

    async def download(self, path: str) -> AsyncBytes:
        return AsyncBytes(await self._open(_calls.download(path)))

    async def list(self, path: str = ".", *, after: str | None = None, limit: int | None = None) -> Listing:
        return await self._call(_calls.listing(path, after, limit))

    async def stat(self, path: str) -> Entry:
        return await self._call(_calls.stat(path))

    async def search(
        self, path: str = ".", *, glob: str | None = None, text: str | None = None, limit: int | None = None
    ) -> Matches:
        return await self._call(_calls.search(path, glob, text, limit))

    async def move(self, path: str, to: str, *, overwrite: bool = False) -> Entry:
        return await self._call(_calls.move(path, to, overwrite))

    async def delete(self, path: str, *, recursive: bool = False) -> int:
        return await self._call(_calls.delete(path, recursive))

    async def archive(self, path: str = ".") -> AsyncBytes:
        return AsyncBytes(await self._open(_calls.archive(path)))

    async def watch(self, path: str = ".", *, timeout: float | None = None) -> AsyncEvents:
        return AsyncEvents(await self._open(_calls.watch(path, timeout)))

    async def run(self, command: Sequence[str], *, stdin: bytes = b"", timeout: float | None = None) -> Ran:
        return await self._call(_calls.run(command, stdin, timeout))

    async def start(self, command: Sequence[str], *, timeout: float | None = None) -> str:
        return await self._call(_calls.start(command, timeout))

    async def output(self, process: str, *, cursor: int = 0, wait: float = 0) -> Output:
        return await self._call(_calls.output(process, cursor, wait))

    async def follow(self, process: str, *, cursor: int = 0) -> AsyncIterator[Output]:
        while True:
            output = await self.output(process, cursor=cursor, wait=self._server.long_poll)
            if output.chunks or output.exit:
                yield output
            if output.exit:
                return
            cursor = output.cursor

    async def stdin(self, process: str, data: bytes = b"", *, close: bool = False) -> int:
        return await self._call(_calls.stdin(process, close), data)

    async def kill(self, process: str, *, signal: int | None = None) -> bool:
        return await self._call(_calls.kill(process, signal))

    async def terminal(self, command: Sequence[str] = ("sh",), *, rows: int = 24, columns: int = 80) -> AsyncTerminal:
        with errors.connecting():
            return AsyncTerminal(await connect(**self._server.terminal_options(command, rows, columns)))

    async def convert(
        self, path: str, format: str, *, to: str | None = None, encoding: str | None = None, overwrite: bool = False
    ) -> Sequence[Entry]:
        return await self._call(_calls.convert(path, format, to, encoding, overwrite))

    async def capabilities(self) -> Capabilities:
        return await self._call(_calls.CAPABILITIES)

    async def check(
        self, endpoint: str, path: str | None = None, *, to: str | None = None, command: Sequence[str] | None = None
    ) -> Verdict:
        return await self._call(_calls.check(endpoint, path, to, command))

    async def openapi(self) -> dict[str, Any]:
        return await self._call(_calls.OPENAPI)

    async def health(self) -> str:
        return await self._call(_calls.HEALTH)

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _call(self, call: _calls.Call[T], content: Any = None) -> T:
        with errors.translated():
            return call.parse(await self._http.send(call.request(self._http, content)))

    async def _open(self, call: _calls.Call[bytes]) -> httpx.Response:
        with errors.translated():
            response = await self._http.send(call.request(self._http), stream=True)
            if not response.is_success:
                await response.aread()
                raise errors.from_response(response)
            return response
