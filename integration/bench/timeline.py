#!/usr/bin/env python3
"""Where the time of a start goes, from a trace of its system calls. Usage, as root: timeline.py BINARY

It needs `perf`, and x86-64.
"""

import re
import statistics
import subprocess
from collections.abc import Iterator

from timing import prepare

RUNS = 300
CALLS = {
    "execve": 59,
    "wait4": 61,
    "geteuid": 107,
    "setsid": 112,
    "setgroups": 116,
    "pivot_root": 155,
    "umount2": 166,
    "exit_group": 231,
    "unlinkat": 263,
    "seccomp": 317,
    "clone3": 435,
    "close_range": 436,
    "landlock_create_ruleset": 444,
    "landlock_restrict_self": 446,
}
# Each stage lasts until the next entry to, or exit from, a call by any process.
STAGES = [
    ("", "enter execve"),
    ("the kernel loads jail", "exit execve"),
    ("relocations, runtimes, flags", "enter geteuid"),
    ("policy, rules, view", "enter landlock_create_ruleset"),
    ("streams, root's trees", "enter clone3"),
    ("clone, with five namespaces", "enter close_range"),
    ("bounding set, filter, id maps", "enter setgroups"),
    ("mounts", "enter pivot_root"),
    ("changing the root", "exit umount2"),
    ("Landlock", "exit landlock_restrict_self"),
    ("joining the network and cgroups", "enter setsid"),
    ("starting the command", "enter seccomp"),
    ("seccomp", "exit seccomp"),
    ("handing the filter to the guard", "enter execve"),
    ("the command", "enter exit_group"),
    ("its exit, and reaping", "enter exit_group"),
    ("the kernel takes the jail apart", "enter unlinkat"),
    ("removing the cgroups", "enter exit_group"),
    ("the supervisor's exit", "exit wait4"),
]


def events(jail: str) -> Iterator[tuple[float, str]]:
    """Each call of interest in many starts, with its time in milliseconds."""
    loop = f'i=0; while [ $((i += 1)) -le {RUNS} ]; do "$0" run -- /usr/bin/true; done'
    wanted = " || ".join(f"id == {number}" for number in CALLS.values())
    points = [word for side in ("enter", "exit") for word in ("-e", f"raw_syscalls:sys_{side}", "--filter", wanted)]
    record = ["perf", "record", "-q", "-o", "../trace", *points, "--", "sh", "-c", loop, jail]
    subprocess.run(record, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    trace = subprocess.check_output(["perf", "script", "-i", "../trace", "--ns"], text=True)
    names = {str(number): name for name, number in CALLS.items()}
    for time, side, number in re.findall(r"([\d.]+): +raw_syscalls:sys_(\w+): NR (\d+)", trace):
        yield float(time) * 1000, f"{side} {names[number]}"


def main(jail: str) -> None:
    reached: list[float] = []
    for time, event in events(jail):
        if event == STAGES[len(reached) % len(STAGES)][1]:
            reached.append(time)
    if len(reached) != RUNS * len(STAGES):
        raise RuntimeError("the calls of a start are not those that STAGES lists")
    runs = [reached[first : first + len(STAGES)] for first in range(0, len(reached), len(STAGES))]
    for index, (name, _) in enumerate(STAGES[1:]):
        print(f"{name:<34}{statistics.median(run[index + 1] - run[index] for run in runs):>6.2f} ms")
    print(f"{'in all':<34}{statistics.median(run[-1] - run[0] for run in runs):>6.2f} ms")


if __name__ == "__main__":
    with prepare() as (binary, _):
        main(binary)
