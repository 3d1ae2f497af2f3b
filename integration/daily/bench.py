"""Times the second build in a jail against the second on the host. Start it with `./run --bench`."""

import random
import statistics
import time

import machine
import projects

RUNS = 15
SOURCES = 200
RUST = projects.RUST | {"src/lib.rs": "".join(f"pub mod m{n};\n" for n in range(SOURCES))}
RUST |= {f"src/m{n}.rs": f'pub fn text() -> String {{ format!("{{}} {n}", greeting::TEXT) }}' for n in range(SOURCES)}
GO = projects.GO | {f"m{n}.go": f"package demo\nfunc F{n}() int {{ return {n} }}\n" for n in range(SOURCES)}

# The add-on, the files, what precedes each run, and the command.
WORK = {
    "cargo build, nothing changed": ("rust", RUST, "true", "cargo build"),
    "cargo build, one file changed": ("rust", RUST, "echo '// x' >> src/m0.rs", "cargo build"),
    "go test, nothing changed": ("go", GO, "true", "go test -mod=mod ./..."),
    "go test, one file changed": ("go", GO, "echo '// x' >> m0.go", "go test -mod=mod ./..."),
    "npm ci": ("node", projects.NODE, "test -e package-lock.json || npm install --no-audit", "npm ci --no-audit"),
}


def milliseconds(host, before, command):
    host.output(before)
    start = time.perf_counter()
    host.output(f"exec {command}")
    return (time.perf_counter() - start) * 1000


with machine.stage() as stage:
    order = random.Random(0)
    for title, (add_on, files, before, command) in WORK.items():
        sides = {"host": command, "jail": f"jail run --profile {add_on} -- {command}"}
        hosts = {side: machine.Machine(*stage) for side in sides}
        times = {side: [] for side in sides}
        for host in hosts.values():
            host.add(files)
        for _ in range(1 + RUNS):
            for side in order.sample(list(sides), 2):
                times[side].append(milliseconds(hosts[side], before, sides[side]))
        outside, inside = (statistics.median(times[side][1:]) for side in sides)
        print(f"{title:<32}{outside:>9.1f} ms{inside:>9.1f} ms{inside / outside:>7.2f}", flush=True)
