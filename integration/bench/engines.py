"""Times the start of a wrapped command under jail, `codex sandbox` and `srt`, with one policy.

    unshare --net python3 integration/bench/engines.py target/release/jail

The engines come from $JAIL_ENGINES, by default where integration/engines/run installs them.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import Command, compare

GOALS = {"codex sandbox": 7, "srt": 40}


def wrappers(jail: str, modules: Path, home: Path, policy: list[str]) -> dict[str, Command]:
    """Each sandbox with `policy`, before its command."""
    for sandbox, file in [("codex", home / ".codex/config.toml"), ("srt", home / "srt.json")]:
        exported = subprocess.run([jail, "export", sandbox, *policy], capture_output=True, check=True)
        file.write_bytes(exported.stdout)
    native = next(modules.glob("@openai/codex-linux-*/vendor/*/bin/codex"))
    return {
        "jail run": [jail, "run", *policy, "--"],
        "codex sandbox": [str(native), "sandbox", "-P", "jail", "--"],
        "srt": [str(modules / ".bin/srt"), "-s", str(home / "srt.json"), "--"],
    }


def running_true(wrapped: dict[str, Command]) -> dict[str, Command]:
    return {name: [*wrapper, "/bin/true"] for name, wrapper in wrapped.items()}


def plant(workspace: Path, files: int) -> None:
    """Fills directories of 100 files. Ten of all the files are to be denied."""
    for number in range(files):
        directory = workspace / f"{number // 10_000}" / f"{number // 100}"
        directory.mkdir(parents=True, exist_ok=True)
        (directory / f"{number}.{'txt' if number % (files // 10) else 'env'}").write_text("decoy")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jail", type=Path, help="the release binary")
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--files", type=int, default=100_000)
    options = parser.parse_args()
    jail = str(options.jail.resolve())
    engines = Path(os.environ.get("JAIL_ENGINES", Path(__file__).parents[2] / "target/engines"))
    modules = engines.resolve() / "node_modules"
    if not modules.is_dir():
        parser.error(f"{modules} does not exist; integration/engines/run installs it")

    # Codex keeps no helpers in a home under /tmp.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        home, workspace = Path(scratch, "home"), Path(scratch, "work")
        (home / ".codex").mkdir(parents=True)
        workspace.mkdir()
        os.chdir(workspace)
        path = f"{modules}/.bin:{os.environ['PATH']}"
        os.environ.clear()
        os.environ.update(PATH=path, HOME=str(home))

        found = compare("A wrapped command", running_true(wrappers(jail, modules, home, [])), options.runs)
        ratios = {name: found[name] / found["jail run"] for name in GOALS}
        for name, goal in GOALS.items():
            print(f"  {ratios[name]:.1f} times faster than {name}; the goal is {goal}")

        plant(workspace, options.files)
        denying = wrappers(jail, modules, home, ["--deny", "**/*.env"])
        for name, wrapper in denying.items():
            shown = subprocess.run([*wrapper, "cat", "0/0/0.env", "0/0/1.txt"], check=False, capture_output=True).stdout
            if shown != b"decoy":
                raise RuntimeError(f"{name} does not deny the one file and show the other")
        compare(f"A deny glob over {options.files:,} files", running_true(denying), max(3, options.runs // 4))
    return int(any(ratios[name] < goal for name, goal in GOALS.items()))


if __name__ == "__main__":
    sys.exit(main())
