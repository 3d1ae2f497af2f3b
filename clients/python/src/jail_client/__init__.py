"""A typed client for the `jail serve` sandbox API."""

from .async_client import AsyncClient
from .client import Client
from .errors import (
    ApiError,
    BadRequest,
    CannotRun,
    Conflict,
    ConnectionFailed,
    ConversionFailed,
    Denied,
    JailError,
    LimitExceeded,
    NotFound,
    ServerError,
    Throttled,
    Unauthorized,
)
from .models import Capabilities, Capability, Chunk, Entry, Event, Exit, Listing, Match, Matches, Output, Ran, Verdict
from .streams import AsyncBytes, AsyncEvents, Bytes, Events
from .terminal import AsyncTerminal, Terminal

__all__ = [
    "ApiError",
    "AsyncBytes",
    "AsyncClient",
    "AsyncEvents",
    "AsyncTerminal",
    "BadRequest",
    "Bytes",
    "CannotRun",
    "Capabilities",
    "Capability",
    "Chunk",
    "Client",
    "Conflict",
    "ConnectionFailed",
    "ConversionFailed",
    "Denied",
    "Entry",
    "Event",
    "Events",
    "Exit",
    "JailError",
    "LimitExceeded",
    "Listing",
    "Match",
    "Matches",
    "NotFound",
    "Output",
    "Ran",
    "ServerError",
    "Terminal",
    "Throttled",
    "Unauthorized",
    "Verdict",
]
