"""The blocking client."""

import ssl
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO, Self, TypeVar

import httpx

from . import _calls, _content, errors
from .models import Capabilities, Entry, Listing, Matches, Output, Ran, Verdict
from .streams import Bytes, Events
from .terminal import Terminal

T = TypeVar("T")


class Client:
    """Each endpoint is the method of the same name. Threads can share one client.

    A relative path starts at the token's workspace. `timeout` bounds each wait for the network;
    by default only the server's limits do.
    """

    def __init__(
        self, url: str, token: str, *, timeout: float | None = None, tls: ssl.SSLContext | None = None
    ) -> None:
        self._server = _calls.Server(url, token, timeout, tls)
        with errors.translated():
            self._http = httpx.Client(**self._server.http_options())

    def upload(self, path: str, content: bytes | BinaryIO | Iterable[bytes], *, overwrite: bool = True) -> Entry:
        """Stores a file, whole or not at all, and makes the directories above it."""
        return self._call(_calls.upload(path, overwrite), _content.blocking(content))

    def download(self, path: str) -> Bytes:
        return Bytes(self._open(_calls.download(path)))

    def list(self, path: str = ".", *, after: str | None = None, limit: int | None = None) -> Listing:
        """One page of a directory, by name."""
        return self._call(_calls.listing(path, after, limit))

    def stat(self, path: str) -> Entry:
        return self._call(_calls.stat(path))

    def search(
        self, path: str = ".", *, glob: str | None = None, text: str | None = None, limit: int | None = None
    ) -> Matches:
        """The paths that match `glob` or, with `text`, the lines in them that hold it."""
        return self._call(_calls.search(path, glob, text, limit))

    def move(self, path: str, to: str, *, overwrite: bool = False) -> Entry:
        return self._call(_calls.move(path, to, overwrite))

    def delete(self, path: str, *, recursive: bool = False) -> int:
        """Returns how many names went."""
        return self._call(_calls.delete(path, recursive))

    def archive(self, path: str = ".") -> Bytes:
        """A tree as a tar archive. Its links are the workspace's, so extract it with `filter="data"`."""
        return Bytes(self._open(_calls.archive(path)))

    def watch(self, path: str = ".", *, timeout: float | None = None) -> Events:
        """Every change in a tree from the moment that this returns."""
        return Events(self._open(_calls.watch(path, timeout)))

    def run(self, command: Sequence[str], *, stdin: bytes = b"", timeout: float | None = None) -> Ran:
        """Runs a command to its end. A status other than 0 is no exception."""
        return self._call(_calls.run(command, stdin, timeout))

    def start(self, command: Sequence[str], *, timeout: float | None = None) -> str:
        """Starts a command, and returns the id for `output`, `follow`, `stdin` and `kill`."""
        return self._call(_calls.start(command, timeout))

    def output(self, process: str, *, cursor: int = 0, wait: float = 0) -> Output:
        """What was written after `cursor`. With nothing yet, it waits up to `wait` seconds."""
        return self._call(_calls.output(process, cursor, wait))

    def follow(self, process: str, *, cursor: int = 0) -> Iterator[Output]:
        """Output as it comes. The last one has `exit`."""
        while True:
            output = self.output(process, cursor=cursor, wait=self._server.long_poll)
            if output.chunks or output.exit:
                yield output
            if output.exit:
                return
            cursor = output.cursor

    def stdin(self, process: str, data: bytes = b"", *, close: bool = False) -> int:
        return self._call(_calls.stdin(process, close), data)

    def kill(self, process: str, *, signal: int | None = None) -> bool:
        """Kills the whole jail, or sends `signal` to the command. False if it had ended already."""
        return self._call(_calls.kill(process, signal))

    def terminal(self, command: Sequence[str] = ("sh",), *, rows: int = 24, columns: int = 80) -> Terminal:
        return Terminal(self._server.terminal_options(command, rows, columns))

    def convert(
        self, path: str, format: str, *, to: str | None = None, encoding: str | None = None, overwrite: bool = False
    ) -> Sequence[Entry]:
        """Converts an office document. Returns one output, or one for each page or sheet."""
        return self._call(_calls.convert(path, format, to, encoding, overwrite))

    def capabilities(self) -> Capabilities:
        """What this token may do: `"run" in client.capabilities()`."""
        return self._call(_calls.CAPABILITIES)

    def check(
        self, endpoint: str, path: str | None = None, *, to: str | None = None, command: Sequence[str] | None = None
    ) -> Verdict:
        """Whether the policy allows a call. The verdict is true if so."""
        return self._call(_calls.check(endpoint, path, to, command))

    def openapi(self) -> dict[str, Any]:
        return self._call(_calls.OPENAPI)

    def health(self) -> str:
        return self._call(_calls.HEALTH)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, call: _calls.Call[T], content: Any = None) -> T:
        with errors.translated():
            return call.parse(self._http.send(call.request(self._http, content)))

    def _open(self, call: _calls.Call[bytes]) -> httpx.Response:
        with errors.translated():
            response = self._http.send(call.request(self._http), stream=True)
            if not response.is_success:
                response.read()
                raise errors.from_response(response)
            return response
