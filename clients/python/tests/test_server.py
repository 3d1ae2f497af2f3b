"""Tokens, framing, limits, the audit log and the end of the server."""

import os
import signal
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import TIMEOUT, TOKEN, Host, refused, until

from jail_client import Client, ConnectionFailed


def test_a_token_comes_in_a_header_and_only_one(one_host: Host) -> None:
    server, token = one_host.serve(), one_host.token
    bearer, header = ("Authorization", f"Bearer {token}"), ("X-Access-Token", token)
    for headers, status in [
        ([bearer], 200),
        ([header], 200),
        ([bearer, header], 200),
        ([("authorization", f"bearer  {token}")], 200),
        ([], 401),
        ([("X-Access-Token", token[:-1])], 401),
        ([("Authorization", token)], 401),
        ([bearer, ("X-Access-Token", "other")], 400),
        ([bearer, ("Authorization", "Bearer other")], 400),
        ([header, ("Authorization", "Basic eDp5")], 400),
    ]:
        assert server.http.get("/v1/capabilities", headers=headers).status_code == status, headers
    assert server.http.get(f"/v1/capabilities?access_token={token}").status_code == 401
    assert server.http.get(f"/v1/capabilities?access_token={token}", headers=[bearer]).status_code == 400
    assert server.http.get(f"/{token}").status_code == 404
    assert token not in server.log.read_text() + server.errors.read_text()


def test_every_endpoint_but_health_needs_a_token(one_host: Host) -> None:
    server = one_host.serve()
    for path, methods in server.client.openapi()["paths"].items():
        for method in methods:
            assert server.http.request(method, path).status_code == (200 if path == "/v1/health" else 401)


def test_no_token_reaches_a_child(host: Host) -> None:
    host.env |= {"FROM_ENV": "token-from-the-environment", "OTHER": "passed-on"}
    inside = host.secret("work/inside.token")
    host.file("work/plain", "plain-file")
    host.file("all.toml", 'env.pass = ["*"]')
    server = host.serve(
        'audit = "work/audit.log"\n'
        'tokens.a = { env = "FROM_ENV", workspace = "work", profile = "all.toml" }\n'
        'tokens.b = { file = "work/inside.token", workspace = "work" }\n'
    )
    client = server.connect(host.env["FROM_ENV"])
    seen = client.run(["sh", "-c", "env; cat * /proc/*/environ /proc/*/cmdline"]).stdout.decode()
    assert "passed-on" in seen and "plain-file" in seen
    assert not any(secret in seen for secret in (inside, host.token, host.env["FROM_ENV"], "revision"))
    assert [entry.path for entry in server.connect(inside).list().entries] == ["plain"]


def test_scopes_narrow_a_token_and_capabilities_say_so(one_host: Host) -> None:
    scoped = TOKEN.replace(" }", ', scopes = ["list", "processes"] }')
    client = one_host.serve('only = ["files", "run"]\nendpoints.run.rate = "120/m"', scoped).client
    found = client.capabilities()
    assert [it.id for it in found.endpoints] == ["list", "run", "capabilities", "check", "openapi", "health"]
    assert (found.token, found.workspace, found["run"].calls_per_second) == ("agent", str(one_host.work), 2)
    assert client.list().entries == []
    with refused("missing_scope"):
        client.stat(".")
    with refused("endpoint_disabled"):
        client.start(["true"])


@pytest.mark.parametrize(
    ("query", "rest", "status"),
    [
        ("path=a", "Content-Length: 1\r\n\r\nx", 200),
        ("path=a", "Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n", 200),
        ("path=a&path=b", "Content-Length: 1\r\n\r\nx", 400),
        ("path=a&p%61th=a", "Content-Length: 1\r\n\r\nx", 400),
        ("path=%FF", "Content-Length: 1\r\n\r\nx", 400),
        ("path=a", "Content-Length: 1\r\nContent-Length: 2\r\n\r\nxx", 400),
        ("path=a", "Content-Length: -1\r\n\r\n", 400),
        ("path=a", "Content-Length: 1\r\nContent-Encoding: gzip\r\n\r\nx", 400),
        ("path=a", "Content-Length: 3\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n", 400),
        ("path=a", "Transfer-Encoding: chunked\r\nContent-Length: 3\r\n\r\n1\r\nx\r\n0\r\n\r\n", 400),
        ("path=a", "Transfer-Encoding: gzip, chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n", 400),
        ("path=a", "Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\nzz\r\n", 400),
    ],
)
def test_an_ambiguous_request_is_a_400(one_host: Host, query: str, rest: str, status: int) -> None:
    server = one_host.serve()
    with server.send(f"PUT /v1/files/upload?{query}", rest) as stream:
        assert int(stream.recv(100).split()[1]) == status
    assert one_host.tree() == (["a"] if status == 200 else [])
    until(server.audit)


def test_a_refusal_that_leaves_the_body_unread_says_that_the_connection_ends(one_host: Host) -> None:
    server = one_host.serve("endpoints.upload.readOnly = true")
    with server.send("PUT /v1/files/upload?path=a", "Content-Length: 1\r\n\r\n") as stream:
        assert b"connection: close" in stream.makefile("rb").read()
    assert "connection" not in server.http.get("/v1/unknown").headers


def test_a_repeated_key_in_a_body_is_a_400(one_host: Host) -> None:
    one_host.file("work/a")
    server = one_host.serve()
    for body, status in (('{"path":"x","path":"a","to":"b"}', 400), ('["a","b"]', 400), ('{"path":"a","to":"b"}', 200)):
        assert server.http.post("/v1/files/move", content=body, headers=server.headers).status_code == status


def test_sizes_count_the_bytes_that_really_pass(one_host: Host) -> None:
    one_host.file("work/big", bytes(1001))
    client = one_host.serve("endpoints.all = { maxRequest = 1000, maxOutput = 1000 }").client
    client.upload("file", [b"x" * 500] * 2)
    for content in (bytes(1001), [bytes(500), bytes(501)], [bytes(1 << 20)] * 64):
        with refused("request_too_large"):
            client.upload("file", content)
    assert client.download("file").read() == b"x" * 1000
    with refused("request_too_large"):
        client.run(["true"], stdin=bytes(1000))
    with refused("output_too_large"):
        client.download("big")
    with pytest.raises(ConnectionFailed):
        client.archive().read()


def test_a_stalled_transfer_is_ended(one_host: Host) -> None:
    os.truncate(one_host.file("work/big"), 1 << 30)
    server = one_host.serve('endpoints.files.maxDuration = "500ms"')
    with (
        server.send("GET /v1/files/download?path=big", "\r\n"),
        server.send("PUT /v1/files/upload?path=a", "Content-Length: 2\r\n\r\nx") as upload,
    ):
        assert upload.recv(100).startswith(b"HTTP/1.1 408")
        until(lambda: not server.jails())
    assert one_host.tree() == ["big"]


def test_a_profiles_limits_hold_for_file_operations(host: Host) -> None:
    profiled = TOKEN.replace(" }", ', profile = "agent.toml" }')
    host.file("agent.toml", 'limits.disk = "1MiB"')
    client = host.serve(tokens=profiled).client
    client.upload("small", bytes(1000))
    with refused("no_space"):
        client.upload("large", bytes(4 << 20))
    host.file("agent.toml", 'limits.timeout = "2s"')
    with host.serve(tokens=profiled).send("PUT /v1/files/upload?path=slow", "Content-Length: 2\r\n\r\nx") as upload:
        until(lambda: host.servers[-1].audit("start") and host.servers[-1].jails())
        until(lambda: not host.servers[-1].jails())
        upload.sendall(b"x")
        assert upload.recv(100).startswith(b"HTTP/1.1 408")
    assert host.tree() == ["small"]


def test_concurrency_and_rate_are_counted_for_each_token(one_host: Host) -> None:
    token = one_host.secret("b.token")
    server = one_host.serve(
        'tokens.b = { file = "b.token", workspace = "work" }\n'
        'endpoints.all.maxConcurrent = 1\nendpoints.stat.rate = "2/h"'
    )
    client, other = server.client, server.connect(token)
    process = client.start(["cat"])
    with refused("too_many_calls"):
        client.start(["cat"])
    other.start(["cat"])
    client.kill(process)
    client.start(["cat"])
    for _ in range(5):
        client.upload("a", b"x")
        assert client.download("a").read() == b"x"

    assert client.stat(".") and client.stat(".") and other.stat(".")
    with refused("rate_limited") as raised:
        client.stat(".")
    assert raised.value.retry_after == pytest.approx(1800, abs=60)


def test_many_clients_are_served_at_once(one_host: Host) -> None:
    client = one_host.serve().client

    def work(number: int) -> bytes:
        client.upload(f"shared/dir/{number}", b"%d" % number)
        return client.run(["cat", f"shared/dir/{number}"]).stdout

    with ThreadPoolExecutor(30) as pool:
        assert list(pool.map(work, range(30))) == [b"%d" % number for number in range(30)]


def test_every_call_is_audited(one_host: Host) -> None:
    server = one_host.serve()
    client = server.client
    client.upload("a\n\u2028b", b"123")
    client.download("a\n\u2028b").read()
    with refused("path_denied"):
        client.stat("../x")
    client.run(["false", "an-argument"])
    with refused("unauthorized"):
        server.connect("wrong").list()
    revision = client.capabilities().revision
    server.stop()
    calls = sorted(server.audit(), key=lambda line: line["call"])
    assert [(line.get("token"), line["endpoint"], line["status"], line.get("code")) for line in calls] == [
        ("agent", "upload", 200, None),
        ("agent", "download", 200, None),
        ("agent", "stat", 403, "path_denied"),
        ("agent", "run", 200, None),
        (None, "list", 401, "unauthorized"),
        ("agent", "capabilities", 200, None),
    ]
    assert (calls[0]["path"], calls[0]["bytesIn"], calls[1]["bytesOut"]) == ("a\n\u2028b", 3, 3)
    assert (calls[3]["program"], calls[3]["exit"]["exitCode"], calls[3]["revision"]) == ("false", 1, revision)
    assert [line["endpoint"] for line in server.audit("start")] == ["upload", "download", "run"]
    assert "an-argument" not in server.log.read_text() and "\u2028" not in server.log.read_text()


def test_what_a_jail_is_refused_is_audited(one_host: Host) -> None:
    one_host.file("agent.toml", 'network.allow = ["listed.invalid"]')
    server = one_host.serve(tokens=TOKEN.replace(" }", ', profile = "agent.toml" }'))
    assert server.client.run(["getent", "hosts", "unlisted.invalid"]).exit.exit_code == 2
    [start], [refusal, *_] = server.audit("start"), server.audit("jail")
    assert refusal["call"] == start["call"] and "unlisted.invalid" in refusal["message"]


def test_nothing_is_done_that_cannot_be_audited(one_host: Host) -> None:
    os.mkfifo(one_host.root / "log")
    (one_host.root / "log").chmod(0o666)
    reader = os.open(one_host.root / "log", os.O_RDONLY | os.O_NONBLOCK)
    server = one_host.serve('audit = "log"')
    server.client.upload("before", b"")
    os.close(reader)
    with refused("unavailable"):
        server.client.upload("after", b"")
    assert one_host.tree() == ["before"]
    assert one_host.jail(TOKEN, "--healthcheck", "--listen", f"127.0.0.1:{server.port}")[0] == 1
    assert server.stop() == 1


def test_sigterm_lets_calls_finish_and_leaves_no_jail(host: Host) -> None:
    server = host.serve()
    client = server.client
    for trap in ("trap '' TERM", "trap 'touch said-goodbye; exit' TERM"):
        client.output(client.start(["sh", "-c", f"{trap}; echo ready; sleep 600 & wait"]), wait=TIMEOUT)
    terminal, watch = client.terminal(["sleep", "600"]), client.watch()
    jails = server.jails()
    assert len(jails) == 4

    def content() -> Iterator[bytes]:
        yield bytes(32 << 20)
        server.process.terminate()
        assert list(terminal) == []
        yield b"end"

    assert client.upload("last", content()).size == (32 << 20) + 3
    assert terminal.exit is not None and terminal.exit.signal == signal.SIGTERM
    list(watch)
    assert server.process.wait(TIMEOUT) == 0
    assert host.tree() == ["last", "said-goodbye"]
    assert not [pid for pid in jails if Path(f"/proc/{pid}").exists()]
    assert len(server.audit("stop")) == 1


def test_healthcheck_asks_the_running_server_and_needs_no_token(one_host: Host) -> None:
    server = one_host.serve()
    (one_host.root / "agent.token").unlink()
    config = f'listen = "127.0.0.1:{server.port}"\n{TOKEN}'
    assert one_host.jail(config, "--healthcheck") == (0, "")
    server.stop()
    status, said = one_host.jail(config, "--healthcheck")
    assert status == 1 and "cannot reach the server" in said
    with Client(server.url, one_host.token) as client, pytest.raises(ConnectionFailed):
        client.health()
