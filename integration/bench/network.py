#!/usr/bin/env python3
"""The gateway, beside srt, in a network namespace of its own. Usage, as root: network.py BINARY [SRT]"""

import http.server
import json
import os
import resource
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from timing import compare, prepare

ADDRESS, NAME, BLOCK = "198.18.5.1", "files.example.org", bytes(1 << 20)
HOLD = f"""import resource, socket
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
held = [socket.create_connection(('{NAME}', 7)) for _ in range(1000)]
for each in held: each.sendall(b'x')
print(sum(len(each.recv(1)) for each in held), flush=True); input()"""


class Download(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % (1 << 30))
        for _ in range(1024):
            self.wfile.write(BLOCK)


def echo(server: socket.socket) -> None:
    held = [server.accept()[0] for _ in range(1000)]
    for each in held:
        each.send(each.recv(1))
    held[0].recv(1)


def peak_mebibytes(supervisor: int) -> float:
    """Of it and of its children, together."""
    pids = [str(supervisor), *subprocess.check_output(["pgrep", "-P", str(supervisor)], text=True).split()]
    lines = [line for pid in pids for line in Path(f"/proc/{pid}/status").read_text().splitlines()]
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def many_connections(jail: str) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    threading.Thread(target=echo, args=[socket.create_server((ADDRESS, 7), backlog=2048)], daemon=True).start()
    command = [jail, "run", "--allow-host", f"{NAME}:7", "--", "python3", "-c", HOLD]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as running:
        assert running.stdout is not None
        answered = running.stdout.readline().strip()
        peak = peak_mebibytes(running.pid)
        running.communicate("\n")
    print(f"\n{answered} connections at once: supervisor, init and gateway peak at {peak:.1f} MiB together")


def route_name() -> None:
    Path("../hosts").write_text(f"127.0.0.1 localhost\n{ADDRESS} {NAME}\n")
    subprocess.run(
        f"ip link set lo up && ip route add local {ADDRESS} dev lo && mount --bind ../hosts /etc/hosts",
        shell=True,
        check=True,
    )


def main(jail: str, srt: str | None) -> None:
    route_name()
    threading.Thread(target=http.server.ThreadingHTTPServer((ADDRESS, 80), Download).serve_forever, daemon=True).start()
    wrappers = {"jail, with an allow-list": [jail, "run", "--allow-host", NAME, "--"]}
    if srt:
        files = {"denyRead": [], "allowWrite": ["."], "denyWrite": []}
        Path("../srt.json").write_text(
            json.dumps({"network": {"allowedDomains": [NAME, ADDRESS], "deniedDomains": []}, "filesystem": files})
        )
    theirs = {"srt": [srt, "-s", os.path.abspath("../srt.json"), "--"]} if srt else {}

    def each(among: dict[str, list[str]], command: list[str]) -> dict[str, list[str]]:
        return {name: [*wrapper, *command] for name, wrapper in among.items()}

    plain = {"jail": [jail, "run", "--"]}
    compare("Start", each(plain | wrappers, ["true"]), 300)
    compare("Start, beside srt", each(plain | theirs, ["true"]), 11)
    compare(
        "A download of 1 GiB",
        each({"direct": []} | wrappers | theirs, ["curl", "-fso", "/dev/null", f"http://{NAME}/"]),
        11,
    )
    many_connections(jail)


def in_own_network(benchmark: Callable[[str, str | None], None]) -> None:
    if "BENCH_ISOLATED" not in os.environ:
        os.execvpe("unshare", ["unshare", "-nm", sys.executable, *sys.argv], os.environ | {"BENCH_ISOLATED": "1"})
    found = os.path.abspath(sys.argv[2]) if len(sys.argv) > 2 else shutil.which("srt")
    with prepare() as (binary, _):
        benchmark(binary, found)


if __name__ == "__main__":
    in_own_network(main)
