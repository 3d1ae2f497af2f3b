#!/usr/bin/env python3
"""Work under the guard, against no jail. Usage: guard.py BINARY [PART...]

The parts are start, unpack, npm, repository and eintr. Run it as an ordinary user. Root's files have another
owner in a jail, so git would read them all again at each turn.
"""

import json
import os
import subprocess
import sys
import tarfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from timing import compare, prepare

UNGUARDED = ["--profile", "../unguarded.toml"]
MODES: Mapping[str, Sequence[str]] = {"no guard": UNGUARDED, "default": []}
DENIES = {"--deny .env": ["--deny", ".env"], "--deny '**/*.env'": ["--deny", "**/*.env"]}


def shell(script: str) -> None:
    subprocess.run(script, shell=True, check=True, stdout=subprocess.DEVNULL)


def against_no_jail(
    jail: str, title: str, work: str, runs: int, modes: Mapping[str, Sequence[str]] = MODES, reset: str = ""
) -> None:
    jailed = {name: [jail, "run", *flags, "--", "sh", "-c", work] for name, flags in modes.items()}
    compare(title, {"no jail": ["sh", "-c", work]} | jailed, runs, reset=(lambda: shell(reset)) if reset else None)


def write_files(top: Path, count: int) -> None:
    """Twenty files in each directory."""
    for number in range(count):
        file = top / f"d{number % 20}/e{number % (count // 20)}/f{number}.txt"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"line {number} of some ordinary text\n" * 100)


def start(jail: str) -> None:
    # Both read a profile, so that only the guard differs.
    Path("../guarded.toml").write_text("files.live = true")
    modes = {"no guard": UNGUARDED, "default": ["--profile", "../guarded.toml"]}
    commands = {name: [jail, "run", *flags, "--", "true"] for name, flags in modes.items()}
    compare("A start, with no repository", commands, 1500)
    shell("git init -q")
    compare("A start, in a repository", commands, 1500)


def unpack(jail: str) -> None:
    write_files(Path("tree"), 10_000)
    shell("git init -q && tar cf files.tar tree && rm -r tree")
    # ext4 passes over the inodes that were freed in the last seconds, which would slow every run alike.
    against_no_jail(jail, "Unpacking 10,000 files", "tar xf files.tar -C $(mktemp -d -p .)", 21, reset="sync")


def npm(jail: str) -> None:
    """200 packages of 30 files, from archives beside the project."""
    names = [f"package{number}" for number in range(200)]
    for name in names:
        for number in range(29):
            file = Path(f"../source/{name}/lib{number % 4}/m{number}.js")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"exports.{name}_{number} = (x) => x + {number};\n" * 100)
        Path(f"../source/{name}/package.json").write_text(json.dumps({"name": name, "version": "1.0.0"}))
        with tarfile.open(f"{name}.tgz", "w:gz") as archive:
            archive.add(f"../source/{name}", "package")
    Path("package.json").write_text(json.dumps({"dependencies": {name: f"file:{name}.tgz" for name in names}}))
    options = "--offline --no-audit --no-fund --no-update-notifier --cache .cache"
    shell(f"git init -q && npm install {options}")
    reset = "mv node_modules $(mktemp -d -p ..) && sync"
    against_no_jail(jail, "npm ci, with 6,000 files", f"npm ci {options}", 11, reset=reset)


def repository(jail: str) -> None:
    write_files(Path(), 40_000)
    headers = "".join(f"#include <{name}.h>\n" for name in ["stdio", "stdlib", "string", "unistd", "pthread", "math"])
    for number in range(8):
        functions = (
            f'int f{n}(int x) {{ while (x < {n}) x = abs(x * 3 + puts("")); return x; }}\n' for n in range(100)
        )
        Path(f"unit{number}.c").write_text(headers + "".join(functions))
    shell("git init -q && git add -A && git -c gc.auto=0 commit -qm x && sync")
    for title, work, runs in [
        ("git status, with 40,000 files", "git status", 61),
        ("A compile of 8 files", "cc -O2 -c -pipe unit?.c && rm unit?.o", 11),
        ("rg", "rg -c 'line 39999 ' .", 21),
    ]:
        against_no_jail(jail, title, work, runs, {**MODES, **DENIES})


INTERRUPTED = """
import os, signal, sys, time
def note(*_): global signals; signals += 1
signals = calls = failed = 0
signal.signal(signal.SIGALRM, note)
signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
end = time.monotonic() + 10
while time.monotonic() < end:
    calls += 1
    try: os.rmdir("d") if os.path.isdir("d") else os.mkdir("d")
    except InterruptedError: failed += 1
signal.setitimer(signal.ITIMER_REAL, 0)
print(f"  {failed} of {calls} calls, under {signals} signals")
"""


def eintr(jail: str) -> None:
    print("\nEINTR in a loop of mkdir and rmdir, with a handler that lacks SA_RESTART", flush=True)
    subprocess.run([jail, "run", "--", "python3", "-c", INTERRUPTED], check=True)


PARTS: Sequence[Callable[[str], None]] = [start, unpack, npm, repository, eintr]

if __name__ == "__main__":
    for part in PARTS:
        if part.__name__ in sys.argv[2:] or len(sys.argv) == 2:
            with prepare() as (binary, workspace):
                (workspace.parent / "unguarded.toml").write_text("files.live = false")
                os.sync()
                part(binary)
