"""Each project builds and passes its tests with only its add-on, and does so again from the caches alone."""

import shlex

import projects
import pytest

PIP = "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt && .venv/bin/python -m unittest"

REMOVE_RESULTS = "rm -rf .venv node_modules target build dist .gradle"

# The add-on, the files, the command, what it prints, and the flag that keeps the tool from asking the index.
CASES = {
    "pip": ("python", projects.PYTHON, PIP, "Ran 1 test", ""),
    "uv": ("python", projects.PYTHON, "uv run {} python -m unittest", "Ran 1 test", "--offline"),
    "npm": ("node", projects.NODE, "npm install --no-audit {} && npm test", "tsx passed", "--offline"),
    "pnpm": ("node", projects.NODE, "pnpm install {} && pnpm test", "tsx passed", "--offline"),
    "cargo": ("rust", projects.RUST, "cargo test", "1 passed", ""),
    "go": ("go", projects.GO, "go test -mod=mod -v", "PASS: TestText", ""),
    "maven": ("java", projects.JAVA, "mvn --batch-mode {} test", "Tests run: 1, Failures: 0", "--offline"),
    "gradle": ("java", projects.JAVA, "gradle {} test", "adds PASSED", "--offline"),
}


@pytest.mark.parametrize("tool", CASES)
def test_a_project_builds_and_then_builds_with_no_network(host, tool):
    add_on, files, command, passed, offline = CASES[tool]
    host.add(files)
    home = "find ~ -path ~/src -prune -o -path ~/.cache -prune -o -type f -print; ls ~/.cache"
    before = host.output(f"mkdir -p ~/.cache/jail; {home}")

    first = host.output(f"jail run --profile {add_on} -- sh -c {shlex.quote(command.format(''))}")
    assert passed in first and "jail:" not in first
    assert host.output(home) == before and not (host.work / ".pnpm-store").exists()

    host.output(REMOVE_RESULTS)
    if tool == "pip":
        # It has no way to install without asking the index, but takes the wheel from its cache.
        host.server.requests.clear()
        host.output(f"jail run --profile python -- sh -c {shlex.quote(command)}")
        assert host.server.requests == ["/pip/greeting/"]
    host.server.is_online = False
    again = f"jail run --profile {add_on} -- sh -c {shlex.quote(command.format(offline))}"
    assert passed in host.output(again)

    host.output(f"jail clean; {REMOVE_RESULTS}")
    assert host.run(again).returncode != 0


@pytest.mark.parametrize(
    ("add_on", "install"),
    [
        ("python", "python3 -m pip install --user --break-system-packages greeting"),
        ("python", "uv tool install greeting"),
        ("rust", "cargo install greeting"),
    ],
)
def test_a_user_level_install_lasts_in_its_workspace_only(host, add_on, install):
    host.output(f"jail run --profile {add_on} -- {install}")
    assert host.output(f"jail run --profile {add_on} -- greeting") == "hello\n"
    assert host.run(f"mkdir ../other; cd ../other; jail run --profile {add_on} -- greeting").returncode == 127
    assert not (host.home / ".local/bin").exists() and not (host.home / ".cargo/bin").exists()


def test_the_hosts_user_packages_still_import(host):
    host.output("python3 -m pip install --user --break-system-packages greeting")
    assert host.output("jail run --profile python -- python3 -c 'import greeting; greeting.main()'") == "hello\n"


@pytest.mark.parametrize("tool", ["uv", "npm", "cargo", "go"])
def test_two_jails_fill_one_cache_at_once(host, tool):
    add_on, files, command, passed, _ = CASES[tool]
    host.add({f"{copy}/{name}": content for copy in "ab" for name, content in files.items()})
    start = f"jail run --profile {add_on} -- sh -c {shlex.quote('cd $0 && ' + command.format(''))}"
    assert host.output(f"{start} a & {start} b; wait $!").count(passed) == 2


def test_no_password_of_an_index_reaches_the_jail(host):
    flags = " ".join(f"--profile {name}" for name in ["python", "node", "rust", "go", "java"])
    files = "/etc/pip.conf ~/.npmrc ~/.cargo/config.toml ~/.config/go/env ~/.m2/settings.xml"
    shown = host.output(f"jail run {flags} -- sh -c 'cat {files}; env'")
    assert shown.count("localhost:8471") == 5 and "decoy" not in shown


def test_vite_fails_on_a_denied_env_file_and_the_fix_works(host):
    host.add(projects.NODE | {".env": "VITE_KEY=decoy", "main.ts": "console.log(import.meta.env.VITE_KEY)"})
    host.output("jail save --profile node --deny .env; jail run -- npm install")
    failed = host.run("jail run -- npx vite build")
    assert failed.returncode != 0 and "add `--empty .env`" in failed.stdout
    host.output("jail run --empty .env -- npx vite build; ! grep -r decoy dist")
