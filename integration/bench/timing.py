"""Times commands side by side. Runs alternate, so that a busy machine slows all of them alike."""

import contextlib
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

Command = Sequence[str]
Reset = Callable[[], None] | None


def once(command: Command, environment: Mapping[str, str] | None = None) -> float:
    """Milliseconds from the spawn to the exit. The command must succeed."""
    quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1, 2)]
    variables = dict(os.environ if environment is None else environment)
    start = time.perf_counter()
    _, status = os.waitpid(os.posix_spawnp(command[0], list(command), variables, file_actions=quiet), 0)
    elapsed = time.perf_counter() - start
    if status != 0:
        raise RuntimeError(f"{' '.join(command)[:200]} ended with wait status {status}")
    return elapsed * 1000


def medians(commands: Mapping[str, Command], runs: int, pause: float = 0.0, reset: Reset = None) -> dict[str, float]:
    """The median of each command in milliseconds, after a warm-up. `reset` comes before each run, untimed."""
    times: dict[str, list[float]] = {name: [] for name in commands}
    # What the kernel still cleans up after one command slows the next, so the order varies.
    order = random.Random(0)
    for run in range(-max(1, runs // 20), runs):
        for name, command in order.sample(list(commands.items()), len(commands)):
            if reset:
                reset()
            time.sleep(pause)
            elapsed = once(command)
            if run >= 0:
                times[name].append(elapsed)
    return {name: statistics.median(each) for name, each in times.items()}


def compare(
    title: str, commands: Mapping[str, Command], runs: int, pause: float = 0.0, reset: Reset = None
) -> dict[str, float]:
    """Prints each median, and its ratio to the first command's."""
    found = medians(commands, runs, pause, reset)
    print(f"\n{title} (median of {runs})")
    first = next(iter(found.values()))
    for name, median in found.items():
        print(f"  {name:<34}{median:>10.2f} ms{median / first:>9.2f}", flush=True)
    return found


def bubblewrap_arguments(workspace: Path) -> list[str]:
    """The usual recipe: /usr, /proc, /dev, a private /tmp and the workspace."""
    arguments = ["--unshare-all", "--ro-bind", "/usr", "/usr"]
    for link in filter(Path.is_symlink, map(Path, ["/bin", "/sbin", "/lib", "/lib64"])):
        arguments += ["--symlink", os.readlink(link), str(link)]
    return [*arguments, "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--bind", str(workspace), str(workspace)]


@contextlib.contextmanager
def prepare() -> Iterator[tuple[str, Path]]:
    """The binary that the command line names, and an empty workspace to stand in, with a scratch home."""
    binary = os.path.abspath(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("home", "work"):
            Path(scratch, name).mkdir()
        Path(scratch, "home/.gitconfig").write_text("[user]\nname = Test\nemail = test@example.org\n")
        os.environ.update(HOME=f"{scratch}/home", PATH="/usr/local/bin:/usr/bin:/bin:/usr/sbin")
        with contextlib.chdir(Path(scratch, "work")):
            yield binary, Path.cwd()
