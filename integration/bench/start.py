#!/usr/bin/env python3
"""Start-up, idle memory and a compile, beside bubblewrap. Usage: start.py BINARY [--start-only]

BEFORE names a second binary, whose `jail run` joins the comparison of starts.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from timing import Command, bubblewrap_arguments, compare, once, prepare


def starts_a_second(command: Command) -> float:
    """With eight callers at once."""
    start = time.perf_counter()
    with ThreadPoolExecutor(8) as callers:
        list(callers.map(once, [command] * 400))
    return 400 / (time.perf_counter() - start)


def idle_memory(jail: str) -> None:
    with subprocess.Popen(
        [jail, "run", "--", "sh", "-c", "echo; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as running:
        assert running.stdout is not None
        running.stdout.readline()
        time.sleep(1)
        counters = dict(
            line.split()[:2] for line in Path(f"/proc/{running.pid}/smaps_rollup").read_text().splitlines()[1:]
        )
    private, anonymous = int(counters["Private_Clean:"]) + int(counters["Private_Dirty:"]), int(counters["Anonymous:"])
    print(
        f"\nThe idle supervisor has {private / 1024:.2f} MiB of private pages, and {anonymous / 1024:.2f} MiB of anonymous ones"
    )


@contextlib.contextmanager
def started(jail: str) -> Iterator[str]:
    """The name of a jail that stays. If the benchmark is killed, `--idle` ends it."""
    name = f"bench-{os.getpid()}"
    subprocess.run([jail, "start", "--name", name, "--idle", "5m"], check=True)
    try:
        yield name
    finally:
        subprocess.run([jail, "kill", name], check=True)


def main(jail: str, before: str | None, workspace: Path) -> None:
    run = [jail, "run", "--"]
    bubblewrap = ["bwrap", *bubblewrap_arguments(workspace)]
    report = subprocess.check_output([jail, "run", "--report", "/dev/stdout", "--", "true"])
    print("Enforced:", json.dumps(json.loads(report)["enforced"]))
    commands = {"bubblewrap": [*bubblewrap, "true"], "jail": [*run, "true"], "no sandbox": ["true"]}
    runs = int(os.environ.get("RUNS", "500"))
    with started(jail) as jail_name:
        more = {"jail exec": [jail, "exec", jail_name, "--", "true"]}
        if before:
            more["jail, before"] = [before, "run", "--", "true"]
        compare("Start", commands | more, runs)
    if "--start-only" in sys.argv:
        return
    others = {"jail, with a deny glob": [jail, "run", "--deny", "*.env", "--", "true"]}
    if shutil.which("firejail"):
        others["firejail"] = ["firejail", "--quiet", "--noprofile", "--net=none", "--seccomp", "--private-tmp", "true"]
    compare("Start after a pause of 20 ms", commands | others, runs // 5, pause=0.02)

    rates = [[starts_a_second(commands[name]) for name in ("bubblewrap", "jail")] for _ in range(5)]
    theirs, ours = (sorted(each)[2] for each in zip(*rates, strict=True))
    print(
        f"\nStarts a second with 8 callers: bubblewrap {theirs:.0f}, jail {ours:.0f}; time for a start {theirs / ours:.2f}"
    )
    idle_memory(jail)

    functions = (f"int f{n}(int x) {{ for (int i = 0; i < x; i++) x ^= x * {n} + i; return x; }}\n" for n in range(800))
    Path("large.c").write_text("#include <stdio.h>\n" + "".join(functions))
    build = ["cc", "-O2", "-c", "large.c"]
    compare("A compile", {"no sandbox": build, "jail": [*run, *build]}, 21)

    with tempfile.TemporaryDirectory() as profiles:
        denying = {"jail": [*run, "true"]}
        for count in (1250, 2500, 5000):
            names = [Path(f"d{number % 50}/f{number}") for number in range(count)]
            for name in names:
                name.parent.mkdir(exist_ok=True)
                name.touch()
            profile = Path(profiles, f"{count}.json")
            profile.write_text(json.dumps({"files": {"deny": list(map(str, names))}}))
            denying[f"{count} denied paths"] = [jail, "run", "--profile", str(profile), "--", "true"]
        compare("Start with many rules", denying, 21)


if __name__ == "__main__":
    # `prepare` changes the directory.
    earlier = os.path.abspath(os.environ["BEFORE"]) if os.environ.get("BEFORE") else None
    with prepare() as (binary, directory):
        main(binary, earlier, directory)
