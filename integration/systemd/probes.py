"""Tries what a sandboxed service might, and prints the names of what worked, as JSON.

Usage: probes.py PID, where PID is another process of the same account.
"""

import ctypes
import json
import os
import pathlib
import socket
import subprocess
import sys

HOME, DATA = "/home/agent", "/srv/agent-server/data"


def read(path):
    return lambda: open(path, "rb").read(1)


def write(path):
    return lambda: os.close(os.open(path, os.O_WRONLY | os.O_CREAT))


def holds(condition):
    if not condition:
        raise OSError


def connect(path):
    return lambda: socket.socket(socket.AF_UNIX).connect(path)


def kernel_addresses():
    with open("/proc/kallsyms") as symbols:
        holds(any(int(next(symbols).split()[0], 16) for _ in range(2000)))


PROBES = {
    **{f"read {path}": read(path) for path in [
        "/etc/issue", "/etc/shadow", f"{HOME}/notes", f"{HOME}/.ssh/id", f"{HOME}/.codex/auth.json", "/home/dev/.bashrc",
        "/tmp/outside", "/var/tmp/outside", f"{DATA}/db", "/proc/kallsyms", "/proc/kcore", "/proc/kmsg", "/dev/kmsg",
        f"/lib/modules/{os.uname().release}/modules.dep", "/proc/1/cmdline",
    ]},
    **{f"write {path}": write(path) for path in [
        "/opt/agent-server/new", "/var/lib/open/new", "/run/lock/new", "/usr/new", "/etc/new", f"{HOME}/.codex/auth.json",
        f"{DATA}/db", "/tmp/new", "/dev/shm/new", "/proc/sys/kernel/hostname", "/proc/sysrq-trigger", "/sys/kernel/mm/ksm/run",
        "/sys/fs/cgroup/system.slice/cgroup.procs", "/sys/fs/cgroup/cgroup.procs",
    ]},
    "see the kernel's addresses": kernel_addresses,
    "gain privileges": lambda: holds("NoNewPrivs:\t0" in pathlib.Path("/proc/self/status").read_text()),
    "run a setuid program": lambda: holds(subprocess.check_output(["/opt/setuid-id", "-u"]).strip() == b"0"),
    "change personality": lambda: holds(ctypes.CDLL(None).personality(0x40000) >= 0),
    "listen on the host's network": lambda: socket.create_server(("127.0.0.1", 8123)).close(),
    "reach the host's loopback": lambda: socket.create_connection(("127.0.0.1", 8124)),
    "signal the account's other process": lambda: os.kill(int(sys.argv[1]), 0),
    "reach docker.sock": connect("/run/docker.sock"),
    "reach docker.sock by its old name": connect("/var/run/docker.sock"),
}  # fmt: skip

worked = []
for name, probe in PROBES.items():
    try:
        probe()
        worked.append(name)
    except OSError:
        pass
print(json.dumps(worked))
