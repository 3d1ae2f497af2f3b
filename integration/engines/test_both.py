"""What holds for both engines: the login, the screen, and a version that drops the wiring."""

import fcntl
import json
import os
import re
import select
import shutil
import struct
import termios
import threading
import time

import pytest
from conftest import TIMEOUT
from test_task import bash, command

WHERE = "echo in-$JAIL_ENGINE"


@pytest.mark.parametrize(("directory", "policy"), [("home/.claude", []), ("moved", []), ("home/.claude", ["--read=~"])])
def test_a_login_that_claude_refreshes_reaches_the_host(host, directory, policy):
    file = host.root / directory / ".credentials.json"
    host.write({file: (host.home / ".claude/.credentials.json").read_text().replace(str(2**42), "1")})
    if directory == "moved":
        host.env["CLAUDE_CONFIG_DIR"] = str(file.parent)
    host.play("claude", {}, *policy)
    assert json.loads(file.read_text())["claudeAiOauth"]["refreshToken"] == "rotated"


def test_a_login_that_codex_refreshes_reaches_the_host(host):
    host.expire_codex_login()
    host.run("jail", "engine", "codex", "--", "exec", "--skip-git-repo-check", "hello")
    assert json.loads((host.home / ".codex/auth.json").read_text())["tokens"]["refresh_token"] == "rotated"


@pytest.mark.parametrize(("engine", "call"), [("claude", bash(WHERE)), ("codex", command(WHERE))])
def test_the_blank_settings_do_not_trouble_the_engine_outside_a_jail(host, engine, call):
    host.play(engine, {})
    assert (host.home / f".{engine}/plugins").is_dir()
    host.model.play({"where": call})
    host.env.pop("ANTHROPIC_API_KEY")
    task = {"claude": ["-p", "go", "--allowedTools", "Bash"], "codex": ["exec", "--skip-git-repo-check", "go"]}
    ran = host.run(engine, *task[engine])
    assert ran.returncode == 0 and not re.search(r"\.(json|toml)", ran.stderr), ran.stderr
    assert "where" in host.model.results and (engine == "claude" or "in-\n" in host.model.results["where"])


@pytest.mark.parametrize(("engine", "call"), [("claude", bash(WHERE)), ("codex", command(WHERE))])
def test_the_interactive_screen(host, engine, call):
    host.model.play({"where": call})
    ours, theirs = os.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with host.start("setsid", "--ctty", "jail", "engine", engine, "--", "fix the tests", **streams) as screen:
        shown = b""
        try:
            while b"all-done" not in shown:
                assert select.select([ours], [], [], TIMEOUT)[0], re.sub(rb"\x1b\[[^a-zA-Z]*.", b" ", shown)[-1500:]
                shown += (piece := os.read(ours, 1 << 16))
                # Codex says that the workspace's settings stay off, and waits for Enter.
                if b"id=startup/trust" in piece:
                    while select.select([ours], [], [], 1)[0]:
                        shown += os.read(ours, 1 << 16)
                    os.write(ours, b"\r")
                if b"\x1b[6n" in piece:
                    os.write(ours, b"\x1b[1;1R")
            # Both leave on a second Ctrl-C.
            for _ in range(200):
                if screen.poll() is None:
                    os.write(ours, b"\x03")
                    shown += drain(ours)
            assert screen.poll() in (0, 130), shown[-1500:]
        finally:
            screen.terminate()
    assert f"in-{engine}" in host.model.results["where"]


def drain(terminal):
    """What the screen shows in the next moment. It may never be still."""
    time.sleep(0.3)
    return os.read(terminal, 1 << 16) if select.select([terminal], [], [], 0)[0] else b""


@pytest.mark.parametrize(
    ("engine", "change", "complaint"),
    [
        ("claude", "unset CLAUDE_CODE_SHELL_PREFIX", "did not run a command in its jail"),
        ("claude", "sed -i s/PreToolUse/PostToolUse/ /run/jail/engine/settings.json", "did not obey the hook"),
        ("codex", "unset CODEX_EXEC_SERVER_URL; rm -f $CODEX_HOME/environments.toml", "did not run a command"),
        ("codex", "rm -f $CODEX_HOME/auth.json", "does not keep its login"),
    ],
)
def test_a_version_that_drops_the_wiring_does_not_start(host, stage, engine, change, complaint):
    real = shutil.which(engine, path=host.env["PATH"])
    host.write({f"other/{engine}": f'#!/bin/sh\n{change}\nexec {real} "$@"\n'})
    host.env["PATH"] = f"{host.root}/other:{host.env['PATH']}"
    ran = host.run("jail", "engine", engine, "--read", f"{stage}/npm", "--profile", "node", "--", "--version")
    assert (ran.returncode, ran.stdout) == (125, "") and complaint in ran.stderr, ran.stderr


def test_a_new_version_behind_the_same_wrapper_is_self_tested(host, stage):
    real = shutil.which("codex", path=host.env["PATH"])
    wrapper = f'#!/bin/sh\n. {host.root}/versions/current\nexec {real} "$@"\n'
    host.write({"other/codex": wrapper, "versions/current": ""})
    host.env["PATH"] = f"{host.root}/other:{host.env['PATH']}"
    # The engine's jail shows what the policy does.
    policy = ["--read", f"{stage}/npm", "--read", f"{host.root}/versions", "--profile", "node"]
    broken = "rm -f $CODEX_HOME/auth.json"
    for script, status in [("", 0), (broken, 0), (f'[ "$1" != --version ] || echo newer\n{broken}', 125)]:
        host.write({"versions/current": script})
        ran = host.run("jail", "engine", "codex", *policy, "--", "--help")
        assert ran.returncode == status, ran.stderr


@pytest.mark.parametrize(("engine", "tool"), [("claude", bash), ("codex", command)])
def test_commands_use_git_and_plant_nothing(host, engine, tool):
    git = "git -c user.name=a -c user.email=a@example.org"
    commit = f"git add -A && {git} commit -qm x"
    versions = f"echo 1 > .mcp.json && {commit} && git branch old && echo {{}} > .mcp.json && {commit}"
    assert host.run("sh", "-c", f"git init -q -b main && {versions}").returncode == 0
    script = {
        "honest": tool(
            "git remote add a b && git switch -q old && echo version-$(cat .mcp.json) && git switch -q main"
        ),
        "config": tool("git config core.fsmonitor x"),
        "settings": tool("mkdir -p .agents && echo x > .agents/x"),
    }
    results = host.play(engine, script)
    assert "version-1" in results["honest"] and "Read-only" in results["config"], results
    # Codex's commands share a jail, whose lines go to the terminal.
    assert engine == "codex" or "`core.fsmonitor` is not known" in results["config"]
    assert host.run("sh", "-c", "git remote; git config core.fsmonitor; git status --short").stdout == "a\n"


@pytest.mark.parametrize(("engine", "call"), [("claude", bash), ("codex", command)])
def test_commands_have_the_workspaces_caches_and_are_told_of_refusals(host, engine, call):
    host.run("jail", "run", "--profile", "go", "--", "sh", "-c", "echo from-run > ~/.cache/first")
    calls = {"cache": call("cat ~/.cache/first; echo from-engine > ~/.cache/second")}
    if engine == "claude":
        calls["refused"] = call("getent hosts unlisted.example.org")
    host.play(engine, calls, "--profile", "go")
    assert "from-run" in host.model.results["cache"]
    assert engine != "claude" or "--allow-host unlisted.example.org" in host.model.results["refused"]
    assert host.run("jail", "run", "--profile", "go", "--", "sh", "-c", "cat ~/.cache/second").stdout == "from-engine\n"


@pytest.mark.parametrize(("engine", "call"), [("claude", bash), ("codex", command)])
def test_commands_ask_through_the_engines_jail(host, engine, call):
    host.write({"outside/notes": "approved-text", "outside/no": "decoy-rejected"})
    login = {"claude": ".claude/.credentials.json", "codex": ".codex/auth.json"}[engine]
    script = {
        "read": call(f"cat {host.root}/outside/notes"),
        "again": call(f"cat {host.root}/outside/notes"),
        "write": call(f"echo made > {host.root}/outside/new"),
        "rejected": call(f"cat {host.root}/outside/no"),
        "host": call("curl -fsS -o /dev/null https://unlisted.example.org/page && echo got-through"),
        "login": call(f"echo {host.home / login} | xargs cat"),
        "never": call(f"echo ../two/notes | xargs cat; curl -fsS {host.model.url}/page"),
    }
    asked = []

    def answer(follower):
        for request in map(json.loads, follower.stdout):
            asked.append((request["access"], request["subject"].removeprefix(str(host.root))))
            host.run("jail", "reject" if request["subject"].endswith("/no") else "approve", request["id"])

    with host.start("jail", "requests", "--follow", "--json") as follower:
        thread = threading.Thread(target=answer, args=[follower])
        thread.start()
        try:
            results = host.play(engine, script, "--ask", "hosts,paths", f"--site={host.site}")
        finally:
            follower.terminate()
            thread.join()
    paths = [("read", "/outside/notes"), ("write", "/outside/new"), ("read", "/outside/no")]
    assert asked == [*paths, ("connect", "unlisted.example.org")]
    assert "approved-text" in results["read"] and "approved-text" in results["again"]
    assert (host.root / "outside/new").read_text() == "made\n" and "got-through" in results["host"]
    for refused in (results[name] for name in ["rejected", "login", "never"]):
        assert "cat: " in refused and "decoy" not in refused


@pytest.mark.parametrize(("engine", "call"), [("claude", bash), ("codex", command)])
def test_commands_use_a_secret_within_the_rules(host, site, engine, call):
    host.env["SITE_TOKEN"] = value = "decoy-0123456789-abcdefghijklmn"
    host.write({"rules.toml": "network.rules = [{ host = 'listed.example.org', paths = ['/page'] }]"})
    get = 'curl -sS -H "Authorization: $SITE_TOKEN" https://listed.example.org'
    script = {"page": call(f"{get}/page"), "other": call(f"{get}/other"), "look": call("env")}
    flags = ["--secret=SITE_TOKEN@listed.example.org", "--env=SITE_*", f"--profile={host.root}/rules.toml"]
    results = host.play(engine, script, *flags)
    assert site.authorizations == [value]
    assert "fits none of the host's rules" in results["other"]
    assert "SITE_TOKEN=jail_" in results["look"] and value not in host.model.heard()
