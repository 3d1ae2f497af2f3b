"""One tree of exceptions. Whatever a call or a stream raises is a `JailError`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

import httpx
from websockets.exceptions import InvalidStatus, WebSocketException


class JailError(Exception):
    """The root of the tree."""


class ConnectionFailed(JailError):
    """The server could not be reached, or its answer broke off or made no sense."""


class ApiError(JailError):
    """The server refused the call, or failed at it. `code` is stable and `message` is for people."""

    codes: ClassVar[tuple[str, ...]] = ()

    def __init__(self, code: str, message: str, retry_after: float | None = None) -> None:
        super().__init__(code, message, retry_after)
        self.code = code
        self.message = message
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class BadRequest(ApiError):
    codes = ("bad_request", "bad_framing", "conflicting_credentials", "method_not_allowed", "unknown_endpoint")


class Unauthorized(ApiError):
    codes = ("unauthorized",)


class Denied(ApiError):
    codes = ("endpoint_disabled", "missing_scope", "read_only", "path_denied", "link_refused", "command_denied")


class NotFound(ApiError):
    codes = ("not_found",)


class Conflict(ApiError):
    codes = ("already_exists", "wrong_kind", "not_empty", "conflict")


class LimitExceeded(ApiError):
    codes = ("timeout", "request_too_large", "output_too_large", "no_space")


class Throttled(ApiError):
    """The same call may succeed later."""

    codes = ("too_many_calls", "rate_limited")


class CannotRun(ApiError):
    codes = ("cannot_run",)


class ConversionFailed(ApiError):
    codes = ("conversion_failed",)


class ServerError(ApiError):
    codes = ("internal", "unavailable")


_BY_CODE = {code: kind for kind in ApiError.__subclasses__() for code in kind.codes}


def from_failure(failure: Mapping[str, Any]) -> ApiError:
    return _BY_CODE.get(failure["code"], ApiError)(failure["code"], failure["message"], failure.get("retryAfter"))


def from_response(response: httpx.Response) -> JailError:
    try:
        return from_failure(response.json())
    except (ValueError, KeyError, TypeError):
        return ConnectionFailed(f"HTTP {response.status_code}, and not from `jail serve`: {response.text[:200]!r}")


@contextmanager
def translated() -> Iterator[None]:
    """Turns the transport libraries' exceptions into ours."""
    try:
        yield
    except InvalidStatus as error:
        raise from_response(httpx.Response(error.response.status_code, content=bytes(error.response.body))) from None
    except httpx.InvalidURL as error:
        raise BadRequest("bad_request", str(error)) from error
    except (httpx.HTTPError, httpx.StreamError, WebSocketException) as error:
        raise ConnectionFailed(str(error) or type(error).__name__) from error


@contextmanager
def connecting() -> Iterator[None]:
    """As `translated`, where an `OSError` can only be the network's."""
    try:
        with translated():
            yield
    except OSError as error:
        raise ConnectionFailed(str(error) or type(error).__name__) from error
