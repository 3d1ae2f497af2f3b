"""`jail serve --check`, and what stops a start."""

import re

import pytest
from harness import REPOSITORY, TOKEN, Host


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("", ["there is no token"]),
        (
            TOKEN + "endpoints.dowload.enabled = false",
            ["serve.toml:2", "unknown endpoint `dowload`", "mean `download`"],
        ),
        (TOKEN + 'endpoints.list.alow = ["a"]', ["serve.toml:2", "unknown key `endpoints.list.alow`", "mean `allow`"]),
        (TOKEN + 'only = ["uplod"]', ["serve.toml:2", "mean `upload`"]),
        (TOKEN + 'preset = "transfer"', ["serve.toml:2", "`transfer-only`"]),
        (TOKEN + 'preset = "full"\nonly = []', ["serve.toml:3", "keep one"]),
        (TOKEN + 'only = ["list"]\nendpoints.run.enabled = true', ["left out of `only`"]),
        (TOKEN + 'endpoints.upload.commands = ["x"]', ["no meaning for `upload`"]),
        (TOKEN + 'endpoints.all.allow = ["out"]', ["`allow` cannot hold for `run`"]),
        (TOKEN + 'endpoints.list.allow = ["*.txt"]', ["only `deny` takes globs"]),
        (TOKEN + 'endpoints.list.allow = ["out "]', ["serve.toml:2", "space"]),
        (TOKEN + 'endpoints.list.deny = ["*.{a"]', ["for `list`", "not a valid glob"]),
        (TOKEN + 'endpoints.list.deny = ["secret "]', ["for `list`", "space"]),
        (TOKEN + 'endpoints.list.deny = [" secret"]', ["for `list`", "space"]),
        (TOKEN + 'endpoints.list.deny = ["$HOME/x"]', ["for `list`", "not expanded"]),
        (TOKEN + 'endpoints.list.rate = "fast"', ["serve.toml:2", "10/s"]),
        (TOKEN + "endpoints.health.enabled = false", ["always on"]),
        (TOKEN + 'listen = "localhost"', ["serve.toml:2", "127.0.0.1:8700"]),
        (TOKEN + TOKEN.replace("tokens.agent", "tokens.b"), ["serve.toml:2", "the same secret"]),
        (TOKEN.replace(" }", ', scopes = ["fils"] }'), ["serve.toml:1", "mean `files`"]),
        (TOKEN.replace("agent.token", "short.token"), ["16 to 4,096"]),
        (TOKEN.replace("agent.token", "missing.token"), ["cannot read", "missing.token"]),
        (TOKEN.replace("file =", "env ="), ["is not set"]),
        (TOKEN.replace('"work"', '"nowhere"'), ["serve.toml:1", "nowhere"]),
        (TOKEN.replace('"work"', '""'), ["serve.toml:1", "empty"]),
    ],
)
def test_a_fault_stops_the_start_and_is_named(one_host: Host, config: str, words: list[str]) -> None:
    one_host.file("short.token", "tiny")
    status, said = one_host.jail(config, "--listen", "127.0.0.1:0")
    assert status == 1 and "tiny" not in said
    assert [word for word in words if word not in said] == [], said


def test_the_default_is_loopback_and_no_warning(one_host: Host) -> None:
    status, said = one_host.jail(TOKEN, "--check")
    assert status == 0 and "127.0.0.1:8700" in said and "warning" not in said


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ('endpoints.download.allow = ["out"]', "can be reached through `move`, `convert`, `run`, `start`, `terminal`"),
        ('endpoints.files.deny = ["*.env"]', "can be reached through `convert`, `run`"),
        ('listen = "0.0.0.0:1"', "plain text"),
        ('only = ["move"]', "a move needs `delete`"),
        ('endpoints.list.allow = ["/srv"]', "`list` allows /srv, which its jail cannot see"),
        ('endpoints.run.commands = ["/bin/sh"]', "can run any other"),
        ('tokens.b = { file = "open.token", workspace = "work" }', "every user can get at"),
        ('tokens.b = { file = "open.token", workspace = "work/sub" }', "holds that of `b`"),
    ],
)
def test_check_warns_of_what_is_probably_not_meant(one_host: Host, settings: str, warning: str) -> None:
    one_host.file("open.token", "x" * 16).chmod(0o644)
    one_host.dir("work/sub")
    status, said = one_host.jail(TOKEN + settings, "--check")
    assert status == 0 and warning in said, said


def test_check_explains_a_call(one_host: Host) -> None:
    config = TOKEN + 'preset = "transfer-only"\nendpoints.download.allow = ["out"]\nendpoints.list.enabled = true'
    assert one_host.jail(config, "--check", "download", "--path", "out/a")[0] == 0
    assert one_host.jail(config, "--check", "list", "--token-name", "agent")[0] == 0
    assert one_host.jail(config, "--check", "download", "--path", "in/a") == (
        1,
        "denied: for `download`, in/a lies outside the allowed paths\n",
    )
    assert one_host.jail(config, "--check", "run", "--command", "ls")[0] == 1
    assert one_host.jail(config, "--check", "dowload")[0] == 2


def test_the_policy_is_fixed_at_the_start_and_has_a_revision(one_host: Host) -> None:
    config = TOKEN.replace(" }", ', profile = "agent.toml" }')

    def revision(settings: str = "") -> str:
        return one_host.jail(config + settings, "--check")[1].split()[1]

    one_host.file("agent.toml", "")
    client = one_host.serve(tokens=config).client
    first = client.capabilities().revision
    one_host.secret("agent.token")
    assert revision("# The same, with a new secret.\npreset = 'full'") == first
    changed = revision("endpoints.run.maxOutput = 5")
    one_host.file("agent.toml", 'files.deny = ["a"]')
    assert len({first, changed, revision()}) == 3
    assert client.upload("a", b"").path == "a"
    assert client.capabilities().revision == first


def test_a_tokens_profile_cannot_publish_a_port(one_host: Host) -> None:
    config = TOKEN.replace(" }", ', profile = "agent.toml" }')
    one_host.file("agent.toml", "network.publish = []")
    assert one_host.jail(config, "--check")[0] == 0
    one_host.file("agent.toml", "network.publish = [3000]")
    status, output = one_host.jail(config, "--check")
    assert status != 0
    assert "agent.toml" in output
    assert "cannot publish a port" in output


def test_the_configs_that_we_ship_are_valid(one_host: Host) -> None:
    manifest = (REPOSITORY / "deploy/kubernetes.yaml").read_text()
    configs = re.findall(r"```toml\n(.*?)```", (REPOSITORY / "docs/serve.md").read_text(), re.DOTALL)
    configs += [(REPOSITORY / "deploy/serve.toml").read_text(), manifest.split("serve.toml: |")[1].split("---")[0]]
    one_host.env["JAIL_TOKEN"] = "x" * 16
    for config in configs:
        local = config.replace('"/workspace"', '"work"').replace("/run/secrets/jail/token", "agent.token")
        status, said = one_host.jail(local, "--check")
        assert status == 0, said
