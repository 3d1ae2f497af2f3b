"""Runs the commands of docs/guide.md, each section in a project of its own."""

import re
import subprocess
from pathlib import Path

import machine
import projects
import pytest
from PIL import Image

GUIDE = (Path(__file__).parents[2] / "docs/guide.md").read_text()
SECTIONS = dict(section.split("\n", 1) for section in GUIDE.split("\n## ")[1:])

COMMIT = "git init -q -b main; git add -A; git commit -qm first"
LOCK = "npm install --package-lock-only"
REMOTE = f"""{COMMIT}; git clone -q --bare . ~/remote.git; echo more >> README
    git remote add origin git@git.example.org:$HOME/remote.git
    mkdir -p ~/keys/parser; cp ~/server_key ~/keys/parser/key
    echo "git.example.org $(cat ~/server_key.pub)" > ~/keys/parser/known_hosts
    git config --global core.sshCommand "ssh -i ~/server_key -o UserKnownHostsFile=$HOME/keys/parser/known_hosts"
    git config --global push.default current"""
SECRETS = {".env": "KEY=decoy\n", "tests/server.pem": "a test's certificate\n"}
REPORT = {"Makefile": "all:\n\tcat ../data.csv\n", "../data.csv": "six,seven\n"}

# The files, a script that prepares them, and what the section's commands print.
PROJECTS = {
    "A Python project": (projects.PYTHON, "", "Ran 1 test"),
    "A Node project": (projects.NODE, LOCK, "tsx passed"),
    "A Rust project": (projects.RUST, "", "1 passed"),
    "A shell for the day": ({}, "", "jail-work work"),
    "A dev server": (projects.NODE, LOCK, "demo page"),
    "A database for tests": ({}, "", " 42\n"),
    "A browser": (projects.NODE, LOCK, "added"),
    "A monorepo": ({"packages/web/README": ""}, COMMIT, "nothing to commit"),
    "Secrets in the project": (SECRETS, COMMIT, "a test's certificate"),
    "Pushing to a remote": ({"README": ""}, REMOTE, "HEAD -> review"),
    "It was refused, what now": (REPORT, "", "six,seven"),
}


@pytest.fixture
def git_server(host):
    """It takes its own key as the user's."""
    key = host.home / "server_key"
    host.output(f"ssh-keygen -q -t ed25519 -N '' -f {key}")
    options = [f"-oAuthorizedKeysFile={key}.pub", "-oStrictModes=no", f"-oListenAddress={machine.PUBLIC}"]
    command = ["/usr/sbin/sshd", "-De", "-f/dev/null", "-oPidFile=none", f"-h{key}", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert "listening" in server.stderr.readline()
        yield
        server.terminate()


@pytest.mark.parametrize("title", SECTIONS)
def test_a_section_works(host, title, request):
    files, preparation, printed = PROJECTS[title]
    script = "".join(re.findall(r"```sh\n(.*?)```", SECTIONS[title], re.DOTALL))
    if preparation is REMOTE:
        request.getfixturevalue("git_server")
    host.add(files)
    host.output(preparation)
    typed = "echo $(hostname) $JAIL_NAME"
    try:
        output = host.output(f"{{\n{script}\n}} <<<'{typed}'")
    finally:
        host.run("jail kill web")
    assert printed in output and "decoy" not in output
    if "screenshot" in script:
        assert Image.open(host.work / "page.png").convert("RGB").getpixel((300, 180)) == (0, 128, 0)
