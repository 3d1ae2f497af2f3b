"""A scratch host with a decoy home and a workspace, and the real server on it."""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
import pytest

from jail_client import ApiError, Client

REPOSITORY = Path(__file__).resolve().parents[3]
BINARY = Path(os.environ.get("JAIL_BINARY", REPOSITORY / "target/debug/jail")).resolve()
# The ordinary user of a run as root. No account has this id.
ORDINARY = 61234
TOKEN = 'tokens.agent = { file = "agent.token", workspace = "work" }\n'
TIMEOUT = 30


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


@contextmanager
def refused(code: str) -> Iterator[pytest.ExceptionInfo[ApiError]]:
    with pytest.raises(ApiError) as raised:
        yield raised
    assert raised.value.code == code, raised.value


class Host:
    """Holds `home/`, `work/`, `agent.token` and `bin/jail`. Relative paths in its methods start here."""

    def __init__(self, user: int | None) -> None:
        self.user = user
        self.root = Path(tempfile.mkdtemp(prefix="jail-serve-", dir="/tmp"))
        self.servers: list[Server] = []
        self.env = {"PATH": "/usr/bin:/bin", "HOME": str(self.root / "home"), "LANG": "C.UTF-8"}
        self.root.chmod(0o755)
        self._own(self.root)
        for name in ("home", "work", "bin"):
            self.dir(name)
        self.work = self.root / "work"
        self.token = self.secret("agent.token")
        # The build directory may be closed to the ordinary user.
        self.binary = self.root / "bin/jail"
        try:
            self.binary.hardlink_to(BINARY)
        except OSError:
            shutil.copy(BINARY, self.binary)

    def _own(self, path: Path) -> Path:
        if self.user is not None:
            os.lchown(path, self.user, self.user)
        return path

    def dir(self, name: str | Path) -> Path:
        path = self.root / name
        if not path.exists():
            self.dir(path.parent)
            path.mkdir()
            self._own(path)
        return path

    def file(self, name: str, content: str | bytes = "decoy") -> Path:
        path = self.root / name
        self.dir(path.parent)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return self._own(path)

    def link(self, name: str, target: str | Path) -> None:
        path = self.root / name
        self.dir(path.parent)
        path.symlink_to(target)
        self._own(path)

    def secret(self, name: str) -> str:
        token = secrets.token_urlsafe(24)
        self.file(name, token + "\n").chmod(0o600)
        return token

    def tree(self) -> list[str]:
        return sorted(str(path.relative_to(self.work)) for path in self.work.rglob("*"))

    def spawn(self, *words: str | Path, **streams: Any) -> "subprocess.Popen[str]":
        ids: dict[str, Any] = {} if self.user is None else {"user": self.user, "group": self.user, "extra_groups": []}
        return subprocess.Popen(words, cwd=self.root, env=self.env, text=True, **ids, **streams)

    def jail(self, config: str, *flags: str) -> tuple[int, str]:
        """The status and the output of a `jail serve` that is to end by itself."""
        self.file("serve.toml", config)
        words = ("serve", "--config", "serve.toml", *flags)
        with self.spawn(self.binary, *words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            try:
                output, _ = process.communicate(timeout=TIMEOUT)
            finally:
                process.kill()
        return process.returncode, output

    def serve(self, settings: str = "", tokens: str = TOKEN) -> "Server":
        self.file("serve.toml", tokens + settings)
        return Server(self)

    def close(self) -> None:
        try:
            statuses = [server.stop() for server in self.servers if server.process.returncode is None]
        finally:
            shutil.rmtree(self.root)
        assert not any(statuses)


class Server:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.log, self.errors = (host.root / f"{name}-{len(host.servers)}" for name in ("stdout", "stderr"))
        with self.log.open("w") as log, self.errors.open("w") as errors:
            words = ("serve", "--config", "serve.toml", "--listen", "127.0.0.1:0")
            self.process = host.spawn(host.binary, *words, stdout=log, stderr=errors)
        self.clients: list[Client] = []
        self.http = httpx.Client(trust_env=False, verify=False, timeout=TIMEOUT)
        host.servers.append(self)
        until(lambda: "listening on" in self.errors.read_text() or self.process.poll() is not None)
        found = re.search(r"listening on (http://127.0.0.1:(\d+))", self.errors.read_text())
        assert found, self.errors.read_text()
        self.url, self.port = found[1], int(found[2])
        self.http.base_url = httpx.URL(self.url)
        self.headers = {"Authorization": f"Bearer {host.token}"}
        self.client = self.connect(host.token)

    def connect(self, token: str) -> Client:
        self.clients.append(Client(self.url, token, timeout=TIMEOUT))
        return self.clients[-1]

    def send(self, line: str, rest: str) -> socket.socket:
        """Sends a request as it is written, with the token."""
        stream = socket.create_connection(("127.0.0.1", self.port), TIMEOUT)
        stream.sendall(f"{line} HTTP/1.1\r\nHost: x\r\nX-Access-Token: {self.host.token}\r\n{rest}".encode())
        return stream

    def audit(self, event: str = "call") -> list[dict[str, Any]]:
        lines = (json.loads(line) for line in self.log.read_text().split("\n")[:-1])
        return [line for line in lines if line["event"] == event]

    def jails(self) -> list[int]:
        """The first process of each jail that it runs."""
        found: list[int] = []
        for status in Path("/proc").glob("[0-9]*/stat"):
            try:
                parent = int(status.read_text().rpartition(")")[2].split()[1])
            except OSError:
                continue
            found += [int(status.parent.name)] if parent == self.process.pid else []
        return found

    def stop(self) -> int:
        for client in self.clients:
            client.close()
        self.http.close()
        self.process.terminate()
        try:
            return self.process.wait(TIMEOUT)
        finally:
            self.process.kill()
