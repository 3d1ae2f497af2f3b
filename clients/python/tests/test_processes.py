"""Commands, started and run, and the terminal."""

import json
import random
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import TIMEOUT, TOKEN, Host, refused, until

from jail_client import Chunk, Client, Terminal


def sh(client: Client, script: str) -> bytes:
    return client.run(["sh", "-c", script]).stdout


def expect(terminal: Terminal, text: bytes) -> bytes:
    seen = b""
    while text not in seen:
        output = terminal.read(TIMEOUT)
        assert output, seen
        seen += output
    return seen


def test_a_command_gets_its_words_and_bytes_as_they_are(host: Host) -> None:
    client = host.serve().client
    data = random.Random(2).randbytes(300_000)
    ran = client.run(["sh", "-c", 'cat; printf %s "$PWD $1" >/dev/stderr; exit 3', "sh", "$(id) ;\n'"], stdin=data)
    assert (ran.stdout, ran.stderr, ran.dropped) == (data, f"{host.work} $(id) ;\n'".encode(), 0)
    assert (ran.exit.outcome, ran.exit.exit_code) == ("exited", 3)
    assert client.run(["true"], stdin=data).exit.exit_code == 0
    with refused("cannot_run"):
        client.run(["no-such-program"])
    for command in ([], [""], ["a\0"], "ls -l"):
        with refused("bad_request"):
            client.run(command)
    with refused("request_too_large"):
        client.run(["true", "x" * 200_000])


def test_each_token_has_its_own_workspace_profile_and_processes(host: Host) -> None:
    notes, theirs = host.file("home/notes"), host.file("other/file", "theirs")
    host.file("reader.toml", f'files.read = ["{notes}"]')
    token = host.secret("b.token")
    server = host.serve('tokens.b = { file = "b.token", workspace = "other", profile = ["reader.toml"] }')
    ours, other = server.client, server.connect(token)
    assert sh(other, f"cat {notes} {theirs}") == b"decoytheirs"
    assert sh(ours, f"cat {notes} {theirs}") == b""
    assert other.download("file").read() == b"theirs"
    with refused("path_denied"):
        ours.download(str(theirs))
    process = other.start(["cat"])
    for call in (ours.output, ours.stdin, ours.kill):
        with refused("not_found"):
            call(process)
    assert other.kill(process)


def test_commands_denies_and_read_only_narrow_a_process(host: Host) -> None:
    host.file("work/secret")
    host.file("work/open", "open")
    host.work.chmod(0o700)
    script = "cat open secret; touch made && echo ' made'"
    assert sh(host.serve().client, script) == b"opendecoy made\n"
    client = host.serve('endpoints.processes = { commands = ["sh"], deny = ["secret"], readOnly = true }').client
    assert sh(client, script) == b"open"
    for call in (client.run, client.start, client.terminal):
        for program in ("cat", "./sh", "/bin/sh"):
            with refused("command_denied"):
                call([program])


def test_a_started_command_is_fed_and_read_by_cursor(host: Host) -> None:
    client = host.serve().client
    process = client.start(["sh", "-c", "head -n 1; cat >&2"])
    assert client.output(process).chunks == []
    assert client.stdin(process, b"one\n") == 4
    first = client.output(process, wait=TIMEOUT)
    assert (first.chunks, first.cursor, first.exit) == ([Chunk("stdout", b"one\n")], 4, None)
    client.stdin(process, b"two", close=True)
    rest = list(client.follow(process, cursor=first.cursor))
    assert [chunk for output in rest for chunk in output.chunks] == [Chunk("stderr", b"two")]
    assert rest[-1].exit is not None and rest[-1].exit.exit_code == 0
    assert client.output(process).chunks == [Chunk("stdout", b"one\n"), Chunk("stderr", b"two")]
    with refused("conflict"):
        client.stdin(process, b"late")
    with refused("bad_request"):
        client.output(process, cursor=8)
    assert not client.kill(process)


def test_output_is_a_ring_of_one_mebibyte(one_host: Host) -> None:
    client = one_host.serve().client
    written = b"".join(b"%d\n" % number for number in range(1, 300_001))
    ran = client.run(["seq", "300000"])
    assert (ran.stdout, ran.dropped) == (written[-(1 << 20) :], len(written) - (1 << 20))

    client = one_host.serve("endpoints.start.maxOutput = 6\nendpoints.output.maxOutput = 4").client
    process = client.start(["printf", "0123456789"])
    list(client.follow(process))
    seen = [(output.dropped, output.chunks[0].data, bool(output.exit)) for output in client.follow(process)]
    assert seen == [(4, b"4567", False), (0, b"89", True)]


def test_a_signal_reaches_the_command_and_a_kill_the_whole_jail(host: Host) -> None:
    server = host.serve()
    client = server.client
    process = client.start(["sh", "-c", "trap 'echo caught' TERM; setsid sleep 60 & echo ready; wait; wait"])
    ready = client.output(process, wait=TIMEOUT)
    client.kill(process, signal=signal.SIGTERM)
    assert client.output(process, cursor=ready.cursor, wait=TIMEOUT).chunks == [Chunk("stdout", b"caught\n")]
    assert client.kill(process)
    ended = client.output(process).exit
    assert ended is not None and (ended.outcome, ended.signal) == ("signaled", signal.SIGKILL)
    assert server.jails() == []


def test_a_time_limit_ends_a_command_and_cannot_be_raised(one_host: Host) -> None:
    client = one_host.serve('endpoints.start.maxDuration = "200ms"').client
    assert client.run(["sleep", "60"], timeout=0.1).exit.outcome == "timeout"
    ended = list(client.follow(client.start(["sleep", "60"], timeout=600)))[-1].exit
    assert ended is not None and ended.outcome == "timeout"


def test_a_run_ends_when_its_client_goes(one_host: Host) -> None:
    server = one_host.serve()
    body = json.dumps({"command": ["sleep", "600"]})
    with server.send("POST /v1/processes/run", f"Content-Length: {len(body)}\r\n\r\n{body}"):
        until(server.jails)
    until(lambda: not server.jails())


def test_a_terminal_has_a_size_keys_and_job_control(host: Host) -> None:
    with host.serve().client.terminal(["bash", "--norc"], rows=30, columns=100) as terminal:
        terminal.write(b"stty size\n")
        expect(terminal, b"30 100\r\n")
        terminal.resize(40, 120)
        terminal.write(b"stty size; sh -c 'echo run$((1+1)); exec sleep 600'\n")
        assert b"40 120\r\n" in expect(terminal, b"run2")
        terminal.write(b"\x03")
        expect(terminal, b"^C")
        terminal.write(b"exit $?\n")
        list(terminal)
        assert terminal.exit is not None and terminal.exit.exit_code == 128 + signal.SIGINT


def test_a_terminal_loses_no_output_and_ends_with_its_socket(host: Host) -> None:
    server = host.serve()
    with server.client.terminal(["seq", "20000"]) as terminal:
        assert b"".join(terminal) == b"".join(b"%d\r\n" % number for number in range(1, 20_001))
    with server.client.terminal(["sh", "-c", "trap '' HUP; echo ready; sleep 600"]) as terminal:
        expect(terminal, b"ready")
        assert server.jails()
    until(lambda: not server.jails())


@pytest.mark.parametrize("limit", ["maxOutput = 1000", "maxRequest = 10"])
def test_a_terminal_keeps_its_limits(one_host: Host, limit: str) -> None:
    server = one_host.serve(f"endpoints.terminal.{limit}")
    code = "output_too_large" if "Output" in limit else "request_too_large"
    with server.client.terminal(["sh", "-c", "read line; yes"]) as terminal, refused(code):
        terminal.write(b"more than ten bytes\n")
        list(terminal)
    until(lambda: not server.jails())


def test_a_command_asks_for_a_path_and_never_for_the_servers_own(host: Host) -> None:
    notes = host.file("data/notes", "text")
    host.file("ask.toml", "ask.paths = true")
    client = host.serve(tokens=TOKEN.replace(" }", ', profile = "ask.toml" }')).client

    def jail(*words: str) -> str:
        return host.spawn(host.binary, *words, stdout=subprocess.PIPE).communicate()[0]

    def requests() -> list[dict[str, str]]:
        return [each for each in json.loads(jail("requests", "--json")) if each["subject"].startswith(str(host.root))]

    with ThreadPoolExecutor() as pool:
        output = pool.submit(sh, client, "cat ../agent.token ../serve.toml ../data/notes")
        until(requests)
        [request] = requests()
        assert request["subject"] == str(notes)
        jail("approve", request["id"])
        assert output.result() == b"text"
