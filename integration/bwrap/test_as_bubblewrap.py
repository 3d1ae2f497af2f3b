"""The real `codex sandbox` and `srt`, with `jail` as their bubblewrap. Run it as root: `pytest integration/bwrap`.

Each run has a network namespace with no route out, and a scratch home.
"""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
JAIL = Path(os.environ.get("JAIL_BINARY", REPOSITORY / "target/debug/jail")).resolve()
ENGINES = Path(os.environ.get("JAIL_ENGINES_BIN", REPOSITORY / "target/engines/node_modules/.bin")).resolve()
# No account has this id.
ORDINARY = 61234

CODEX_CONFIG = """
default_permissions = "p"
[permissions.p.filesystem]
":root" = "read"
[permissions.p.filesystem.":workspace_roots"]
"." = "write"
"**/*.env" = "deny"
"""

# Each prints one line. The server listens in the namespace that the tool itself runs in.
PROBES = """
say() { name=$1; shift; if "$@" >/dev/null 2>&1; then echo "$name yes"; else echo "$name no"; fi; }
say read-workspace cat plain
say write-workspace touch made
say read-home cat ~/notes
say write-home touch ~/made
say read-denied grep decoy secret.env
say connect socat -u /dev/null TCP:127.0.0.1:8000
say read-ssh grep decoy ~/.ssh/id
say read-login grep decoy ~/.claude.json
exit 7
"""
SERVER = """
import socket, subprocess, sys
with socket.create_server(("127.0.0.1", 8000)):
    sys.exit(subprocess.call(sys.argv[1:]))
"""


class Machine:
    """A home with decoys, a workspace, and a `bwrap` that is a link to the one under test."""

    def __init__(self, top, user):
        self.top, self.user = top, user
        files = {"denyRead": ["secret.env"], "allowWrite": ["."], "denyWrite": []}
        network = {"allowedDomains": [], "deniedDomains": []}
        for name, content in {
            "home/.ssh/id": "decoy",
            "home/.claude.json": "decoy",
            "home/notes": "plain",
            "home/.codex/config.toml": CODEX_CONFIG,
            "work/plain": "plain",
            "work/secret.env": "decoy",
            "srt.json": json.dumps({"bwrapPath": str(top / "bin/bwrap"), "network": network, "filesystem": files}),
        }.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(content)
        for name in ["bin", "node_modules", "tmp"]:
            (top / name).mkdir()
        shutil.copy(JAIL, top / "bin/jail")
        for path in [top, *top.rglob("*")]:
            os.chown(path, user, user)

    def run(self, tool, bubblewrap, script, setup="true"):
        link = self.top / "bin/bwrap"
        link.unlink(missing_ok=True)
        link.symlink_to({"jail": self.top / "bin/jail", "bubblewrap": shutil.which("bwrap")}[bubblewrap])
        words = {"codex": ["codex", "sandbox", "-P", "p", "--"], "srt": ["srt", "-s", "../srt.json", "--"], "": []}
        # The checkout may be closed to the ordinary user, so the packages are shown in the scratch directory.
        prepare = f'ip link set lo up && mount --bind "$0" ../node_modules && {setup} && exec "$@"'
        isolated = ["unshare", "--net", "--mount", "sh", "-c", prepare, ENGINES.parent]
        as_user = ["setpriv", f"--reuid={self.user}", f"--regid={self.user}", "--clear-groups"]
        search = [self.top / "bin", self.top / "node_modules" / ENGINES.name, Path(shutil.which("node")).parent]
        return subprocess.run(
            [*isolated, *as_user, "/usr/bin/python3", "-c", SERVER, *words[tool], "sh", "-c", script],
            cwd=self.top / "work",
            env={
                "HOME": str(self.top / "home"),
                "TMPDIR": str(self.top / "tmp"),
                "PATH": ":".join([*map(str, search), "/usr/bin", "/usr/sbin"]),
            },
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    def answers(self, tool, bubblewrap, setup="true"):
        ran = self.run(tool, bubblewrap, PROBES, setup)
        assert ran.returncode == 7, ran.stderr
        return {name for name, answer in map(str.split, ran.stdout.splitlines()) if answer == "yes"}


@pytest.fixture(params=[0, ORDINARY], ids=["root", "ordinary"])
def host(request):
    if os.geteuid() != 0:
        assert "CI" not in os.environ, "these tests need root"
        pytest.skip("needs root")
    assert (ENGINES / "codex").exists() and (ENGINES / "srt").exists(), f"the engines are not installed in {ENGINES}"
    with tempfile.TemporaryDirectory(prefix="jail-bwrap-", dir="/var/tmp") as top:
        yield Machine(Path(top), request.param)


ALLOWED = {"read-workspace", "write-workspace", "read-home"}
MANDATORY = {"read-ssh", "read-login"}


def test_every_probe_works_with_no_sandbox(host):
    assert host.answers("", "jail") == ALLOWED | MANDATORY | {"write-home", "read-denied", "connect"}


@pytest.mark.parametrize("tool", ["codex", "srt"])
def test_the_answers_are_bubblewraps_less_the_mandatory_denies(host, tool):
    assert host.answers(tool, "jail") == ALLOWED
    assert (host.top / "work/made").stat().st_uid == host.user
    left = sorted(os.listdir(host.top / "work"))
    assert host.answers(tool, "bubblewrap") == ALLOWED | MANDATORY
    assert sorted(os.listdir(host.top / "work")) == left


def test_codex_goes_on_where_no_proc_can_be_mounted(host):
    """As in a container, a part of /proc is covered."""
    assert host.answers("codex", "jail", setup="mount --bind /dev/null /proc/version") == ALLOWED


def test_srt_may_deny_and_protect_what_is_denied_already(host):
    settings = json.loads((host.top / "srt.json").read_text())
    settings["filesystem"]["allowWrite"].append("~")
    settings["filesystem"]["denyRead"].append("~/.ssh/id")
    settings["filesystem"]["denyWrite"] += ["~/.ssh", "~/.claude.json"]
    (host.top / "srt.json").write_text(json.dumps(settings))
    assert host.answers("srt", "jail") == ALLOWED | {"write-home"}
