#!/usr/bin/env python3
"""What asking costs a jail, and how long a grant takes. Usage: approvals.py BINARY"""

import statistics
import subprocess
from pathlib import Path

from guard import against_no_jail, shell, write_files
from timing import compare, once, prepare

MODES = {"default": [], "--ask hosts": ["--ask", "hosts"], "--ask paths": ["--ask", "paths"]}


def work(jail: str) -> None:
    compare("A start", {name: [jail, "run", *flags, "--", "true"] for name, flags in MODES.items()}, 500)
    write_files(Path(), 40_000)
    shell("git init -q && git add -A && git -c gc.auto=0 commit -qm x && sync")
    for title, script, runs in [
        ("Python's start, with five modules", "python3 -c 'import asyncio, json, logging, ssl, unittest'", 41),
        ("git status, with 40,000 files", "git status", 21),
        ("rg", "rg -c 'line 39999 ' .", 11),
    ]:
        against_no_jail(jail, title, script, runs, MODES)


def grants(jail: str) -> None:
    for count in (20, 200):
        paths = [Path(f"../granted-{count}/{number}") for number in range(count)]
        for path in paths:
            path.mkdir(parents=True)
        subprocess.run([jail, "start", "--name", "bench-grants"], check=True)
        try:
            times = [once([jail, "grant", "bench-grants", "--read", str(path)]) for path in paths]
        finally:
            subprocess.run([jail, "kill", "bench-grants"], check=True)
        print(f"\n`jail grant --read`, median of {count} in one jail: {statistics.median(times):.2f} ms")


if __name__ == "__main__":
    for part in (grants, work):
        with prepare() as (binary, _):
            part(binary)
