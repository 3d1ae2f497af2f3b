"""Times the second build in a jail against the second on the host. Start it with `./run --bench`."""

import random
import statistics
import subprocess
import time
from pathlib import Path

import machine
import projects

SOURCES = 200
RUST = projects.RUST | {"src/lib.rs": "".join(f"pub mod m{n};\n" for n in range(SOURCES))}
RUST |= {f"src/m{n}.rs": f'pub fn text() -> String {{ format!("{{}} {n}", greeting::TEXT) }}' for n in range(SOURCES)}
GO = projects.GO | {f"m{n}.go": f"package demo\nfunc F{n}() int {{ return {n} }}\n" for n in range(SOURCES)}


def project(stage, files):
    host = machine.Machine(*stage)
    host.add(files)
    return host


def this_repository(stage):
    """With its dependencies vendored."""
    host = machine.Machine(*stage)
    script = """git archive HEAD | tar -xC "$0"; cd "$0"; mkdir -p .cargo
        cargo vendor --offline --locked vendor 2>/dev/null >>.cargo/config.toml"""
    subprocess.run(["sh", "-ec", script, host.work], cwd=Path(__file__).parents[2], check=True)
    (host.home / ".cargo/config.toml").unlink()
    host.add({})
    return host


def compare(title, host, add_on, before, command, runs=15):
    """`before` precedes each run, untimed. The first run of each side fills its caches."""
    sides = {"host": command, "jail": f"jail run --profile {add_on} -- {command}"}
    times, order = {side: [] for side in sides}, random.Random(0)
    for _ in range(1 + runs):
        for side in order.sample(list(sides), 2):
            host.output(before)
            start = time.perf_counter()
            host.output(f"exec {sides[side]}")
            times[side].append((time.perf_counter() - start) * 1000)
    outside, inside = (statistics.median(times[side][1:]) for side in sides)
    print(f"{title:<48}{outside:>9.1f} ms{inside:>9.1f} ms{inside / outside:>7.2f}", flush=True)


with machine.stage() as stage:
    host = project(stage, RUST)
    compare("cargo build, small, after `cargo clean`", host, "rust", "cargo clean", "cargo build")
    compare("cargo build, small, one file changed", host, "rust", "echo // >> src/m0.rs", "cargo build")
    compare("cargo build, small, nothing changed", host, "rust", "cargo build", "cargo build")
    host = project(stage, GO)
    compare("go test, one file changed", host, "go", "echo // >> m0.go", "go test -mod=mod ./...")
    compare("go test, nothing changed", host, "go", "true", "go test -mod=mod ./...")
    host = project(stage, projects.NODE)
    host.output("npm install --no-audit")
    compare("npm ci", host, "node", "true", "npm ci --no-audit")
    host = this_repository(stage)
    compare("cargo build, this repository, one file changed", host, "rust", "echo // >> src/learn.rs", "cargo build", 5)
    compare("cargo build, this repository, nothing changed", host, "rust", "true", "cargo build")
