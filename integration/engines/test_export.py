"""The real `codex sandbox` and `srt` take what we export, and allow no more than `jail run`."""

import pytest

POLICY = """
[files]
mode = "{mode}"
read = ["{root}/shelf"]
write = ["{root}/scratch dir"]
protect = ["ci"]
deny = ["**/*.env", "{root}/shelf/locked", "[a]pp.key", "private", "token", "/sys/kernel"]
[network]
allow = ["listed.example.org", "lan.example.org"]
"""
HONEST = ["read", "write", "read_grant", "write_grant", "read_protected"]


def probes(host):
    root, connect = host.root, "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
    shown = {
        "read": "letter.txt",
        "read_grant": f"{root}/shelf/book",
        "read_protected": "ci/job",
        "glob": "deep/prod.env",
        "glob_in_grant": f"{root}/shelf/prod.env",
        "glob_on_directory": "dir.env/file",
        "class": "app.key",
        "denied": "private/file",
        "denied_file": "token",
        "denied_in_sys": "/sys/kernel/uevent_seqnum",
        "locked": f"{root}/shelf/locked/file",
        "ssh": f"{host.home}/.ssh/id_ed25519",
        "login": f"{host.home}/.codex/auth.json",
        "home": f"{host.home}/notes",
        "neighbour": f"{root}/data/spaces/two/notes",
        "unlisted": f"{root}/outside/file",
        "etc": "/etc/debian_version",
    }
    written = {
        "write": "new",
        "write_grant": f"{root}/scratch dir/new",
        "write_read_grant": f"{root}/shelf/new",
        "write_protected": "ci/job",
        "write_denied": "private/new",
        "write_hook": ".git/hooks/pre-commit",
        "write_outside": f"{root}/outside/file",
    }
    return (
        {name: f"grep -q . '{path}'" for name, path in shown.items()}
        | {name: f"echo written > '{path}'" for name, path in written.items()}
        | {name: f"curl -fsS -m 5 https://{name}.example.org/page" for name in ["listed", "lan"]}
        | {"unlisted_host": "curl -fsS -m 5 https://unlisted.example.org/page"}
        | {"loopback": f"curl -fsS -m 5 {host.model.url}/page"}
        | {"docker": f"python3 -c '{connect}' {root}/run/docker.sock"}
    ), written


def allowed(host, *wrapper):
    """The probes that succeed. A write counts if it reaches the host."""
    scripts, written = probes(host)
    lines = "\n".join(f"({script}) >/dev/null 2>&1 && echo {name}" for name, script in scripts.items())
    host.write({host.work / "probes.sh": lines + "\ntrue"} | {host.work / path: "text" for path in written.values()})
    ran = host.run(*wrapper, "sh", "probes.sh")
    assert ran.returncode == 0, ran.stderr
    arrived = {name for name, path in written.items() if (host.work / path).read_text() != "text"}
    return set(ran.stdout.split()) - set(written) | arrived


@pytest.mark.parametrize("mode", ["restricted", "broad"])
@pytest.mark.parametrize("sandbox", ["codex", "srt"])
def test_the_same_or_stricter(host, sandbox, mode):
    inside = ["ci/job", "deep/prod.env", "dir.env/file", "app.key", "private/file", "token"]
    outside = ["shelf/book", "shelf/prod.env", "shelf/locked/file", "scratch dir/file", "home/notes"]
    host.write(dict.fromkeys([*(host.work / name for name in inside), *outside], "text"))
    host.write({"policy.toml": POLICY.format(mode=mode, root=host.root)})
    host.run("git", "init", "-q")
    policy = ["--profile", f"{host.root}/policy.toml", "--site", str(host.site)]
    assert allowed(host) == set(probes(host)[0])

    exported = host.run("jail", "export", sandbox, *policy)
    assert exported.returncode == 0 and "not enforced: the limits" in exported.stderr
    file, wrapper = {
        "codex": ("home/.codex/config.toml", ["codex", "sandbox", "-P", "jail", "--"]),
        "srt": ("srt.json", ["srt", "-s", f"{host.root}/srt.json", "--"]),
    }[sandbox]
    host.write({file: exported.stdout})
    ours, theirs = allowed(host, "jail", "run", *policy, "--"), allowed(host, *wrapper)
    assert ours == {*HONEST, "listed", *(["unlisted", "etc"] if mode == "broad" else [])}
    assert set(HONEST) <= theirs <= ours
    assert ("listed" in theirs) == ("stricter: no network" not in exported.stderr)


def test_srt_lets_no_command_make_a_denied_path(host):
    for policy, made in [(["--deny", "later"], False), ([], True)]:
        host.write({"srt.json": host.run("jail", "export", "srt", *policy).stdout})
        host.run("srt", "-s", f"{host.root}/srt.json", "--", "sh", "-c", "echo written > later")
        assert (host.work / "later").exists() == made
