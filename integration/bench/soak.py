#!/usr/bin/env python3
"""Runs 20,000 mixed jails, some of them killed, and fails if anything is left. Usage, as root: soak.py BINARY

It runs in pid and mount namespaces of its own, so that it counts only its own doing.
"""

import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from timing import prepare

KINDS = [
    (0, ["--", "true"]),
    (3, ["--", "sh", "-c", "setsid sleep 100 & exit 3"]),
    (1, ["--deny", "*.env", "--", "touch", "a.env"]),
    (2, ["--allow-host", "example.org", "--", "getent", "hosts", "other.test"]),
    (0, ["--profile", "../nesting.toml", "--", "jail", "run", "--", "true"]),
    (124, ["--timeout", "5ms", "--", "sleep", "100"]),
    (125, ["--read", "/no/such", "--", "true"]),
    (127, ["--", "no-such-program"]),
    (-9, ["--deny", "*.env", "--", "sleep", "100"]),
    (-9, ["--", "sleep", "100"]),
]


def one(jail: str, seed: int) -> None:
    choice = random.Random(seed)
    status, arguments = choice.choice(KINDS)
    with subprocess.Popen([jail, "run", *arguments], stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as running:
        if status == -9:
            time.sleep(choice.uniform(0, 0.015))
            running.kill()
        said = running.communicate()[1]
    if running.returncode != status:
        raise RuntimeError(f"{arguments} ended with {running.returncode}: {said!r}")


def census() -> dict[str, int]:
    return {
        "processes": sum(entry.name.isdigit() for entry in Path("/proc").iterdir()),
        "mounts": len(Path("/proc/self/mountinfo").read_text().splitlines()),
        "cgroups": sum(1 for _ in os.walk("/sys/fs/cgroup")),
        "files": sum(len(dirs) + len(files) for top in ("..", "/run", "/dev/shm") for _, dirs, files in os.walk(top)),
    }


if __name__ == "__main__":
    if "BENCH_ISOLATED" not in os.environ:
        # The shell is the namespace's init, and reaps what a killed supervisor leaves.
        isolated = ["unshare", "-pf", "--mount-proc", "sh", "-c", '"$@"; exit', "sh", sys.executable, *sys.argv]
        os.execvpe("unshare", isolated, os.environ | {"BENCH_ISOLATED": "1"})
    with prepare() as (binary, _):
        Path("../nesting.toml").write_text("nesting = true")
        before = census()
        with ThreadPoolExecutor(4) as callers:
            list(callers.map(lambda seed: one(binary, seed), range(int(os.environ.get("JAILS", "20000")))))
        time.sleep(1)
        subprocess.run([binary, "run", "--", "true"], check=True)
        after = census()
        print(f"before: {before}\nafter:  {after}")
        sys.exit(before != after)
