"""The shipped units under a real systemd. It changes the whole machine, so it runs only in a guest."""

import json
import os
import pathlib
import re
import socket
import subprocess
import time

import pytest

HERE = pathlib.Path(__file__).parent
SERVER = """
const { execSync } = require('child_process');
process.on('SIGHUP', () => console.log('reloaded'));
process.on('SIGTERM', () => { console.log('stopping'); process.exit(0); });
process.on('SIGUSR2', () => process.exit(7));
const inner = 'jail run --workspace /srv/agent-server/data/workspaces/one';
try { execSync(`${inner} --memory 32M -- python3 -c 'bytearray(100 << 20)'`); } catch (e) { console.log('hog', e.status); }
console.log(execSync(`${inner} -- sh -c 'cat file; cat ../../db || echo hidden'`).toString());
require('net').createServer(client => client.end('hello')).listen(8125, '127.0.0.1', () => console.log('listening'));
"""
DIRECTIVES = [
    "ProtectSystem=strict",
    "ProtectHome=tmpfs",
    "BindPaths=/home/agent/.codex",
    "ReadWritePaths=/srv/agent-server/data",
    "PrivateTmp=yes",
    "NoNewPrivileges=yes",
    "ProtectKernelTunables=yes",
    "ProtectKernelModules=yes",
    "ProtectControlGroups=yes",
    "LockPersonality=yes",
    "MemoryMax=8G",
    "CPUQuota=600%",
    "TasksMax=512",
]
WRAPPER = "jail run --profile service --profile /etc/jail/agent-server.toml --"
AS_AGENT = "systemd-run --quiet --uid agent --working-directory /opt/agent-server"


def sh(script):
    return subprocess.run(
        script, shell=True, check=True, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL, text=True
    ).stdout.strip()


def eventually(holds):
    deadline = time.monotonic() + 300
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.5)


def show(unit, name):
    return sh(f"systemctl show --value -p {name} {unit}")


def limits(dir):
    return [(pathlib.Path(dir) / name).read_text().strip() for name in ["memory.max", "cpu.max", "pids.max"]]


@pytest.fixture(scope="module", autouse=True)
def machine():
    assert socket.gethostname() == "guest"
    sh("""set -e; groupadd docker; useradd -m -G docker agent; cd /srv
        mkdir -p /etc/jail /opt/agent-server agent-server/data/workspaces/one /home/agent/.ssh /home/agent/.codex /var/lib/open
        cp /usr/share/jail/*.toml /etc/jail; install -m 4755 /usr/bin/id /opt/setuid-id; chmod 755 /home/dev
        install -d -o dev /home/dev/work
        for f in agent-server/data/db /home/agent/notes /home/agent/.ssh/id /home/agent/.codex/auth.json /tmp/outside /var/tmp/outside
        do echo decoy > $f; done; echo own > agent-server/data/workspaces/one/file
        chown -R agent: agent-server /home/agent /opt/agent-server /var/lib/open""")
    pathlib.Path("/opt/agent-server/main.js").write_text(SERVER)
    with socket.socket(socket.AF_UNIX) as docker, socket.create_server(("127.0.0.1", 8124)):
        docker.bind("/run/docker.sock")
        docker.listen()
        sh("chgrp docker /run/docker.sock; chmod 660 /run/docker.sock")
        yield


def test_the_shipped_unit_starts_reloads_restarts_and_stops():
    def said(word, times=1):
        eventually(lambda: sh("journalctl -o cat -u agent-server").splitlines().count(word) == times)

    sh("systemctl start agent-server")
    for word in ["listening", "hog 137", "own", "hidden"]:
        said(word)
    assert socket.create_connection(("127.0.0.1", 8125)).recv(5) == b"hello"
    (jail,) = pathlib.Path("/sys/fs/cgroup/system.slice/agent-server.service").glob("jail-????????????")
    sh("systemctl reload agent-server; systemctl daemon-reload")
    said("reloaded")
    assert limits(jail) == [str(8 << 30), "600000 100000", "513"]

    sh("systemctl restart agent-server")
    said("stopping")
    said("listening", 2)
    sh("systemctl kill --kill-whom main -s USR2 agent-server")
    eventually(lambda: "status=7" in sh("journalctl -o cat -u agent-server"))
    said("listening", 3)
    sh("systemctl stop agent-server")
    said("stopping", 2)
    assert show("agent-server", "Result") == "success" and sh("pgrep -u agent; true") == ""


def test_readiness_and_the_watchdog_pass_through():
    program = """import os, socket, time
def say(words): socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(words, os.environ["NOTIFY_SOCKET"])
say(b"READY=1\\nSTATUS=up")
for _ in range(12): say(b"WATCHDOG=1"); time.sleep(1)
say(b"STATUS=fed"); time.sleep(200)"""
    pathlib.Path("/opt/agent-server/notify.py").write_text(program)
    sh(
        f"{AS_AGENT} -u notify -p Delegate=yes -p Type=notify -p NotifyAccess=main -p WatchdogSec=8 {WRAPPER} python3 notify.py"
    )
    eventually(lambda: show("notify", "ActiveState") == "failed")
    assert (show("notify", "StatusText"), show("notify", "Result")) == ("fed", "watchdog")


def test_socket_activation_passes_through():
    program = "import os, socket; socket.socket(fileno=3).accept()[0].send(str(os.environ['LISTEN_PID'] == str(os.getpid())).encode())"
    pathlib.Path("/opt/agent-server/activated.py").write_text(program)
    sh(f"{AS_AGENT} -p Delegate=yes --socket-property ListenStream=127.0.0.1:8126 {WRAPPER} python3 activated.py")
    assert socket.create_connection(("127.0.0.1", 8126)).recv(9) == b"True"


def test_the_wrapper_allows_nothing_that_the_directives_refuse():
    sh(f"{AS_AGENT} -u other sleep 900")

    def worked(options, wrapper=""):
        return set(
            json.loads(
                sh(f"{AS_AGENT} --wait --pipe {options} {wrapper} python3 {HERE}/probes.py {show('other', 'MainPID')}")
            )
        )

    bare, unit, wrapped = (
        worked(""),
        worked(" ".join(f"-p {each}" for each in DIRECTIVES)),
        worked("-p Delegate=yes", WRAPPER),
    )
    sh("systemctl stop other")
    # The second is the top of the jail's own subtree.
    assert wrapped - unit <= {"read /proc/kallsyms", "write /sys/fs/cgroup/cgroup.procs"}
    assert {
        "signal the account's other process",
        "reach docker.sock",
        "reach docker.sock by its old name",
    } <= unit - wrapped
    assert {
        "write /srv/agent-server/data/db",
        "write /home/agent/.codex/auth.json",
        "listen on the host's network",
    } <= wrapped
    assert {
        "read /home/agent/notes",
        "read /tmp/outside",
        "write /var/lib/open/new",
        "run a setuid program",
    } <= bare - wrapped


@pytest.mark.parametrize("how", ["", "-p PAMName=login --uid root", "-p PAMName=login --uid dev"])
def test_limits_survive_a_reload_with_no_set_up(how):
    command = "jail run --workspace /home/dev/work --memory 100M --cpu 50% --tasks 20 -- sh -c 'echo; cat'"
    jail = subprocess.Popen(
        f"systemd-run --quiet --wait --pipe {how} {command}", shell=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    assert jail.stdout.readline() == b"\n"
    dir = "/sys/fs/cgroup" + sh("cat /proc/$(pgrep -nx cat)/cgroup")[3:]
    sh("systemctl daemon-reload" + ("; systemctl --user -M dev@ daemon-reload" if "dev" in how else ""))
    # The init and the guard's thread come on top of the 20 tasks.
    assert limits(dir) == [str(100 << 20), "50000 100000", "22"]
    jail.communicate()
    assert jail.returncode == 0 and not os.path.exists(os.path.dirname(dir))


def test_a_login_with_no_cpu_controller_is_told_so():
    def in_login(script):
        return sh(f"systemd-run --quiet --wait --pipe -p PAMName=login --uid dev sh -c 'cd ~/work; {script}'")

    def restart_manager():
        sh("systemctl daemon-reload; systemctl stop user@$(id -u dev)")

    def findings():
        enforced = json.loads(in_login("jail run --report ../report -- true; cat ../report"))["enforced"]
        checks = json.loads(in_login("jail doctor --json"))["findings"]
        (found,) = [each for each in checks if each["check"] == "limits"]
        return enforced["limits"], enforced["notHeld"], found["health"], "CPU limit is not held" in found["detail"]

    assert findings() == ("cgroup2", [], "ok", False)
    # What systemd 249 ships.
    drop_in = pathlib.Path("/run/systemd/system/user@.service.d/no-cpu.conf")
    drop_in.parent.mkdir(exist_ok=True)
    drop_in.write_text("[Service]\nDelegate=\nDelegate=pids memory\n")
    try:
        restart_manager()
        assert findings() == ("cgroup2", ["cpu"], "limited", True)
        assert "Delegate=cpu" in in_login("jail run --cpu 50% -- true 2>&1; true")
    finally:
        drop_in.unlink()
        restart_manager()


def test_a_jail_that_leaves_its_unit_takes_the_units_limits_along_and_stops_with_it():
    sh(
        "systemd-run --quiet -u small -p MemoryMax=200M -p KillSignal=KILL jail run --workspace /home/dev/work -- sleep 901"
    )
    eventually(lambda: sh("pgrep -fx 'sleep 901'; true"))
    assert limits("/sys/fs/cgroup" + sh("cat /proc/$(pgrep -fx 'sleep 901')/cgroup")[3:])[0] == str(200 << 20)
    sh("systemctl stop small")
    eventually(lambda: not sh("pgrep -fx 'sleep 901'; true"))


@pytest.mark.parametrize(
    ("directive", "words"),
    [
        ("RestrictNamespaces=yes", "RestrictNamespaces="),
        ("Delegate=no", "Delegate=yes"),
        ("ProtectHome=tmpfs", "BindReadOnlyPaths=/home/agent/notes"),
    ],
)
def test_a_directive_that_gets_in_the_way_is_named(directive, words):
    run = f"{AS_AGENT} --wait --pipe -p Delegate=yes -p {directive} jail run --tasks 9 --read /home/agent/notes -- true"
    assert re.fullmatch(f"(?s).*{words}.*\n125", sh(f"{run} 2>&1; echo $?"))


def test_the_package_has_its_manual_and_completions():
    assert "--allow-host" in sh("MANWIDTH=200 man jail")
    assert "--workspace" in sh("bash -c '. /usr/share/bash-completion/completions/jail && declare -f'")
