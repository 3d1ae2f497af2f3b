#!/usr/bin/env python3
"""Times `jail bwrap` against bubblewrap, with the same arguments. Exits with 1 if a ratio is above its target."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from timing import bubblewrap_arguments, compare

MAX_RATIO = 0.8
# Both programs return while the kernel still takes the namespaces apart. The next run must not pay for that.
PAUSE = 0.02


def as_codex(workspace: Path) -> list[str]:
    """What Codex passes for a writable workspace. The home is visible, so its secrets need masks."""
    arguments = ["--as-pid-1", "--new-session", "--die-with-parent", "--ro-bind", "/", "/", "--dev", "/dev"]
    arguments += ["--bind", str(workspace), str(workspace)]
    for name in [".codex", ".git", ".agents", ".aws"]:
        arguments += ["--perms", "555", "--tmpfs", str(workspace / name), "--remount-ro", str(workspace / name)]
    arguments += ["--proc", "/proc", "--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-net"]
    return [*arguments, "--cap-drop", "ALL"]


def as_srt(workspace: Path) -> list[str]:
    """The mounts and namespaces that `srt` passes for a writable workspace."""
    arguments = ["--new-session", "--die-with-parent", "--unshare-net", "--ro-bind", "/", "/"]
    arguments += ["--bind", str(workspace), str(workspace)]
    for name in [".gitconfig", ".gitmodules", ".bashrc", ".bash_profile", ".zshrc", ".profile", ".mcp.json", ".idea"]:
        arguments += ["--ro-bind", os.devnull, str(workspace / name)]
    return [*arguments, "--dev", "/dev", "--unshare-pid", "--unshare-user", "--cap-drop", "ALL", "--proc", "/proc"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jail", type=Path, help="the release binary")
    parser.add_argument("--runs", type=int, default=300)
    arguments = parser.parse_args()
    met = True
    with tempfile.TemporaryDirectory() as top:
        home, workspace = Path(top, "home"), Path(top, "work")
        for directory in [home / ".ssh", home / ".gnupg", workspace]:
            directory.mkdir(parents=True)
        (home / ".claude.json").touch()
        os.environ["HOME"] = str(home)
        for title, recipe in [("the usual recipe", bubblewrap_arguments), ("as Codex", as_codex), ("as srt", as_srt)]:
            words = [*recipe(workspace), "--", "/usr/bin/true"]
            commands = {"bubblewrap": ["bwrap", *words], "jail bwrap": [str(arguments.jail.resolve()), "bwrap", *words]}
            found = compare(f"{title}, at most {MAX_RATIO}", commands, arguments.runs, PAUSE)
            met &= found["jail bwrap"] <= MAX_RATIO * found["bubblewrap"]
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
