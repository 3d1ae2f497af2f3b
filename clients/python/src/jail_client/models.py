"""What the server answers. Each field is that of the OpenAPI document, in snake case."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Entry:
    path: str
    kind: Literal["file", "directory", "link", "other"]
    size: int
    mode: int
    modified: float
    target: str | None


@dataclass(frozen=True)
class Listing:
    entries: list[Entry]
    next: str | None
    """If there is more: the `after` for the next page."""


@dataclass(frozen=True)
class Match:
    path: str
    line: int | None
    text: str | None


@dataclass(frozen=True)
class Matches:
    matches: list[Match]
    truncated: bool


@dataclass(frozen=True)
class Event:
    change: Literal["created", "modified", "deleted", "overflow"]
    path: str


@dataclass(frozen=True)
class Exit:
    outcome: str
    """`exited`, `signaled`, or the limit that ended it: `timeout`, `memory` or `disk`."""
    exit_code: int | None
    signal: int | None
    wall_seconds: float
    cpu_seconds: float
    peak_memory_bytes: int


@dataclass(frozen=True)
class Ran:
    exit: Exit
    stdout: bytes
    stderr: bytes
    dropped: int
    """How many of the first bytes did not fit in the server's ring."""


@dataclass(frozen=True)
class Chunk:
    stream: Literal["stdout", "stderr"]
    data: bytes


@dataclass(frozen=True)
class Output:
    chunks: list[Chunk]
    cursor: int
    dropped: int
    exit: Exit | None
    """Set once the command has ended and no output follows."""


@dataclass(frozen=True)
class Capability:
    id: str
    allow: list[str]
    deny: list[str]
    read_only: bool
    follow_links: bool
    commands: list[str] | None
    max_request: int
    max_output: int | None
    max_duration: float | None
    max_concurrent: int
    calls_per_second: float | None


@dataclass(frozen=True)
class Capabilities:
    revision: str
    token: str
    workspace: str
    endpoints: list[Capability]

    def __contains__(self, endpoint: str) -> bool:
        return any(capability.id == endpoint for capability in self.endpoints)

    def __getitem__(self, endpoint: str) -> Capability:
        return {capability.id: capability for capability in self.endpoints}[endpoint]


@dataclass(frozen=True)
class Verdict:
    allowed: bool
    code: str | None
    reason: str

    def __bool__(self) -> bool:
        return self.allowed
