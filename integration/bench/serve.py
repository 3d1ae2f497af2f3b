#!/usr/bin/env python3
"""Measures `jail serve`: memory in a large transfer, the cost of a call, and many clients at once.

Usage: python3 integration/bench/serve.py target/release/jail

It needs only the standard library, and 1 GiB in the temporary directory. It exits with 1 if a
target is missed.
"""

import argparse
import base64
import http.client
import json
import os
import re
import secrets
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20
TRANSFER_MIB, MAX_MEMORY_MIB = 1024, 64
RUNS, MAX_RATIO = 300, 2.0
CLIENTS, ROUNDS = 100, 5


@dataclass(frozen=True)
class Server:
    binary: Path
    workspace: Path
    pid: int
    port: int
    token: str


class Connection:
    def __init__(self, server: Server) -> None:
        self.http = http.client.HTTPConnection("127.0.0.1", server.port, timeout=300)
        self.headers = {"Authorization": f"Bearer {server.token}"}

    def call(self, method: str, path: str, body: bytes | Iterable[bytes] | None = None) -> http.client.HTTPResponse:
        self.http.request(method, f"/v1/{path}", body, self.headers)
        response = self.http.getresponse()
        if response.status != 200:
            raise RuntimeError(f"{method} {path}: {response.status} {response.read()!r}")
        return response

    def run(self, *command: str) -> bytes:
        ran = json.load(self.call("POST", "processes/run", json.dumps({"command": command}).encode()))
        if ran["exit"]["exitCode"] != 0:
            raise RuntimeError(f"{command}: {ran}")
        return base64.b64decode(ran["stdout"])

    def close(self) -> None:
        self.http.close()


@contextmanager
def serving(binary: Path) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="jail-bench-") as scratch:
        root, token = Path(scratch), secrets.token_hex(16)
        (root / "work").mkdir()
        (root / "serve.toml").write_text('audit = "audit.log"\ntokens.bench = { env = "TOKEN", workspace = "work" }')
        words: list[str | Path] = [binary, "serve", "--config", root / "serve.toml", "--listen", "127.0.0.1:0"]
        with subprocess.Popen(words, env={**os.environ, "TOKEN": token}, stderr=subprocess.PIPE, text=True) as process:
            try:
                for line in process.stderr or ():
                    if found := re.search(r"listening on .*:(\d+)", line):
                        yield Server(binary, root / "work", process.pid, int(found[1]), token)
                        return
                    print(line, end="", file=sys.stderr)
                sys.exit("the server did not start")
            finally:
                process.terminate()


def peak_resident(pid: int, peaks: dict[int, int]) -> None:
    """Notes the high-water mark of `pid` and of every process beneath it."""
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
            peaks[pid] = max(peaks.get(pid, 0), int(found[1]) << 10)
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                peak_resident(int(child), peaks)


def transfer(server: Server) -> bool:
    """The memory is the sum of the peaks of the server, the jail's init and the worker."""
    block, sent, received = os.urandom(MIB), 0, 0
    upload_peaks: dict[int, int] = {}
    download_peaks: dict[int, int] = {}

    def blocks() -> Iterator[bytes]:
        nonlocal sent
        for number in range(TRANSFER_MIB):
            sent = zlib.crc32(block, sent)
            yield block
            if number % 32 == 31:
                peak_resident(server.pid, upload_peaks)

    with closing(Connection(server)) as connection:
        started = time.perf_counter()
        connection.call("PUT", "files/upload?path=large", blocks()).read()
        uploaded = time.perf_counter()
        response = connection.call("GET", "files/download?path=large")
        for number, piece in enumerate(iter(lambda: response.read(MIB), b"")):
            received = zlib.crc32(piece, received)
            if number % 32 == 31:
                peak_resident(server.pid, download_peaks)
        downloaded = time.perf_counter()
    (server.workspace / "large").unlink()
    if sent != received or min(len(upload_peaks), len(download_peaks)) < 3:
        sys.exit("the download differs from the upload, or the worker's memory could not be read")
    peak = max(sum(peaks.values()) for peaks in (upload_peaks, download_peaks)) / MIB
    print(
        f"1 GiB up ({TRANSFER_MIB / (uploaded - started):.0f} MiB/s) and down "
        f"({TRANSFER_MIB / (downloaded - uploaded):.0f} MiB/s): peak {peak:.1f} MiB, "
        f"{peak / MAX_MEMORY_MIB:.2f} of the {MAX_MEMORY_MIB} MiB allowed"
    )
    return peak < MAX_MEMORY_MIB


def latency(server: Server) -> bool:
    """The two take turns, so that a busy machine slows both."""
    words: list[str | Path] = [server.binary, "run", "--workspace", server.workspace, "--", "true"]
    quiet = subprocess.DEVNULL

    def seconds(work: Callable[[], object]) -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    with closing(Connection(server)) as connection:
        ways: list[Callable[[], object]] = [
            lambda: connection.run("true"),
            lambda: subprocess.run(words, stdin=quiet, stdout=quiet, stderr=quiet, check=True),
        ]
        samples = [[seconds(way) for way in ways] for _ in range(RUNS)]
    api, direct = (statistics.median(sample[way] for sample in samples) for way in (0, 1))
    print(
        f"`true` through the API: {api / direct:.2f} times `jail run`, at most {MAX_RATIO:g} allowed "
        f"(medians of {RUNS}: {api * 1000:.2f} ms and {direct * 1000:.2f} ms)"
    )
    return api / direct <= MAX_RATIO


def crowd(server: Server) -> bool:
    together = threading.Barrier(CLIENTS)

    def client(number: int) -> None:
        content = os.urandom(64 << 10)
        with closing(Connection(server)) as connection:
            together.wait()
            for _ in range(ROUNDS):
                connection.call("PUT", f"files/upload?path={number}", content).read()
                fetched = connection.call("GET", f"files/download?path={number}").read()
                if not content == fetched == connection.run("cat", str(number)):
                    raise RuntimeError("the content came back changed")

    started = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        done = [pool.submit(client, number) for number in range(CLIENTS)]
    errors = [error for future in done if (error := future.exception())]
    calls = CLIENTS * ROUNDS * 3
    print(
        f"{CLIENTS} clients at once, {calls} uploads, downloads and runs: {len(errors)} errors "
        f"({calls / (time.perf_counter() - started):.0f} calls/s)",
        *errors[:3],
    )
    return not errors


def main() -> int:
    parser = argparse.ArgumentParser(description="Measures `jail serve`.")
    parser.add_argument("binary", type=Path, help="a release build of jail")
    with serving(parser.parse_args().binary.resolve()) as server:
        met = [measure(server) for measure in (transfer, latency, crowd)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
