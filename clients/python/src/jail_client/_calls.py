"""Each endpoint's request and answer, once for both clients."""

import base64
import json
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import httpx

from . import errors
from ._decode import decode
from .models import Capabilities, Entry, Listing, Matches, Output, Ran, Verdict

T = TypeVar("T")


@dataclass(frozen=True)
class Call(Generic[T]):
    method: str
    path: str
    answer: type[T]
    key: str | None = None
    query: Mapping[str, Any] = field(default_factory=dict)
    body: Mapping[str, Any] | None = None

    def request(self, http: httpx.Client | httpx.AsyncClient, content: Any = None) -> httpx.Request:
        try:
            body = None if self.body is None else _given(self.body)
            return http.build_request(self.method, self.path, params=_given(self.query), json=body, content=content)
        except ValueError as error:
            raise errors.BadRequest("bad_request", f"an argument cannot be sent: {error}") from error

    def parse(self, response: httpx.Response) -> T:
        if not response.is_success:
            raise errors.from_response(response)
        return decode(self.answer, response.content, self.key)


class Server:
    """Where the server is, and how to connect to it."""

    def __init__(self, url: str, token: str, timeout: float | None, tls: ssl.SSLContext | None) -> None:
        token = token.strip()
        # The HTTP libraries would quote it in their error.
        if not (token and token.isascii() and token.isprintable()):
            raise errors.Unauthorized("unauthorized", "a token is one line of ASCII characters")
        if not url.startswith(("http://", "https://")):
            raise errors.BadRequest("bad_request", "the server's URL starts with http:// or https://")
        self._url, self._timeout = url.rstrip("/"), timeout
        self.long_poll = 20 if timeout is None else min(20, timeout / 2)
        self._headers = {"Authorization": f"Bearer {token}"}
        # Loading the certificates takes long, and plain HTTP has no use for them.
        self._tls = (tls or ssl.create_default_context()) if url.startswith("https") else None

    def http_options(self) -> dict[str, Any]:
        """A proxy named in the environment is not used: it would see the token."""
        return {
            "base_url": self._url,
            "headers": self._headers,
            "timeout": httpx.Timeout(self._timeout, connect=10),
            "limits": httpx.Limits(max_connections=None),
            "verify": self._tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            "trust_env": False,
        }

    def terminal_options(self, command: Sequence[str], rows: int, columns: int) -> dict[str, Any]:
        query = httpx.QueryParams(command=json.dumps(_words(command)), rows=rows, columns=columns)
        uri = f"ws{self._url.removeprefix('http')}/v1/terminal?{query}"
        # With no pings: the server reads none while the command does not take its keys.
        return {"uri": uri, "additional_headers": self._headers, "ssl": self._tls, "proxy": None, "ping_interval": None}


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _words(command: Sequence[str]) -> list[str]:
    if isinstance(command, str):
        raise errors.BadRequest("bad_request", "a command is a list of words; for a script, use ['sh', '-c', script]")
    return list(command)


def upload(path: str, overwrite: bool) -> Call[Entry]:
    return Call("PUT", "/v1/files/upload", Entry, query={"path": path, "overwrite": overwrite})


def download(path: str) -> Call[bytes]:
    return Call("GET", "/v1/files/download", bytes, query={"path": path})


def listing(path: str, after: str | None, limit: int | None) -> Call[Listing]:
    return Call("GET", "/v1/files/list", Listing, query={"path": path, "after": after, "limit": limit})


def stat(path: str) -> Call[Entry]:
    return Call("GET", "/v1/files/stat", Entry, query={"path": path})


def search(path: str, glob: str | None, text: str | None, limit: int | None) -> Call[Matches]:
    return Call("GET", "/v1/files/search", Matches, query={"path": path, "glob": glob, "text": text, "limit": limit})


def move(path: str, to: str, overwrite: bool) -> Call[Entry]:
    return Call("POST", "/v1/files/move", Entry, body={"path": path, "to": to, "overwrite": overwrite})


def delete(path: str, recursive: bool) -> Call[int]:
    return Call("DELETE", "/v1/files/delete", int, "deleted", query={"path": path, "recursive": recursive})


def archive(path: str) -> Call[bytes]:
    return Call("GET", "/v1/files/archive", bytes, query={"path": path})


def watch(path: str, timeout: float | None) -> Call[bytes]:
    return Call("GET", "/v1/files/watch", bytes, query={"path": path, "timeout": timeout})


def run(command: Sequence[str], stdin: bytes, timeout: float | None) -> Call[Ran]:
    body = {"command": _words(command), "stdin": base64.b64encode(stdin).decode(), "timeout": timeout}
    return Call("POST", "/v1/processes/run", Ran, body=body)


def start(command: Sequence[str], timeout: float | None) -> Call[str]:
    return Call("POST", "/v1/processes/start", str, "id", body={"command": _words(command), "timeout": timeout})


def output(process: str, cursor: int, wait: float) -> Call[Output]:
    return Call("GET", "/v1/processes/output", Output, query={"id": process, "cursor": cursor, "wait": wait})


def stdin(process: str, close: bool) -> Call[int]:
    return Call("POST", "/v1/processes/stdin", int, "written", query={"id": process, "close": close})


def kill(process: str, signal: int | None) -> Call[bool]:
    return Call("POST", "/v1/processes/kill", bool, "sent", body={"id": process, "signal": signal})


def convert(path: str, format: str, to: str | None, encoding: str | None, overwrite: bool) -> Call[list[Entry]]:
    body = {"path": path, "format": format, "to": to, "encoding": encoding, "overwrite": overwrite}
    return Call("POST", "/v1/documents/convert", list[Entry], "outputs", body=body)


def check(endpoint: str, path: str | None, to: str | None, command: Sequence[str] | None) -> Call[Verdict]:
    body = {"endpoint": endpoint, "path": path, "to": to, "command": None if command is None else _words(command)}
    return Call("POST", "/v1/capabilities/check", Verdict, body=body)


CAPABILITIES = Call("GET", "/v1/capabilities", Capabilities)
OPENAPI: Call[dict[str, Any]] = Call("GET", "/v1/openapi.json", dict)
HEALTH = Call("GET", "/v1/health", str, "status")
