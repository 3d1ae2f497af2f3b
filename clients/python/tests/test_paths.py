"""Which paths a token gets at. Each refusal stands beside the same call where it is allowed."""

import io
import tarfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
from harness import REPOSITORY, TOKEN, Host, refused

from jail_client import ApiError, Denied, Event

PROFILED = 'tokens.agent = { file = "agent.token", workspace = "work", profile = "agent.toml" }\n'
TRANSFER_ONLY = f'preset = "transfer-only"\n{TOKEN}endpoints.download.allow = ["out"]\n'


def names_in(archive: bytes) -> list[str]:
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return tar.getnames()


def test_upload_anywhere_and_download_only_from_out(host: Host) -> None:
    assert TRANSFER_ONLY in (REPOSITORY / "docs/serve.md").read_text()
    assert len(TRANSFER_ONLY.splitlines()) <= 5
    client = host.serve(TRANSFER_ONLY, tokens="").client
    for path in ("in/a", "out/a", "outer"):
        client.upload(path, b"sent")
    assert client.download("out/a").read() == b"sent"
    for path in ("in/a", "outer", "out/../in/a", str(host.work / "in/a")):
        with refused("path_denied"):
            client.download(path)
    with refused("endpoint_disabled"):
        client.archive("out")
    with refused("endpoint_disabled"):
        client.run(["cat", "in/a"])
    assert [it.id for it in client.capabilities().endpoints[:3]] == ["upload", "download", "capabilities"]


def test_a_denied_path_is_refused_alike_whether_or_not_it_exists(host: Host) -> None:
    host.file("agent.toml", 'files.deny = ["private", "*.key"]')
    pairs = [("private/a", "private/b"), ("a.key", "b.key"), ("hidden/a", "hidden/b/c"), ("../home/a", "../home/b")]
    for number, (there, missing) in enumerate(pairs):
        host.file(f"work/{there}")
        host.link(f"work/to/{number}-there", f"../{there}")
        host.link(f"work/to/{number}-missing", f"../{missing}")
    host.file("work/open")
    client = host.serve('endpoints.files = { deny = ["hidden"], followLinks = true }', PROFILED).client
    reads: list[Callable[[str], Any]] = [client.download, client.stat, client.list, client.search, client.archive]
    through: list[Callable[[str], Any]] = [*reads, client.watch, lambda path: client.upload(path, b"")]
    moves: list[Callable[[str], Any]] = [lambda path: client.move(path, "x"), lambda path: client.move("open", path)]
    calls = [(call, path) for call in [*through, *moves, client.delete] for pair in pairs for path in pair]
    calls += [(call, f"to/{link.name}") for call in through[::3] for link in (host.work / "to").iterdir()]
    answers = set()
    for call, path in calls:
        with pytest.raises(Denied) as raised:
            call(path)
        answers.add(str(raised.value))
    assert len(answers) == 1
    assert client.download("open").read() == b"decoy"


def test_listings_searches_archives_and_watches_leave_out_what_is_denied(host: Host) -> None:
    host.file("agent.toml", 'files.deny = ["dir/private", "*.key"]')
    for name in ("open", "private/a", "a.key", "hidden/a", "a.env"):
        host.file(f"work/dir/{name}")
    assert len(host.serve().client.search(text="decoy").matches) == 5
    client = host.serve('endpoints.files.deny = ["dir/hidden", "**/*.env"]', PROFILED).client
    assert [entry.path for entry in client.list("dir").entries] == ["dir/open"]
    assert [match.path for match in client.search().matches] == ["dir", "dir/open"]
    assert [match.path for match in client.search(text="decoy").matches] == ["dir/open"]
    assert names_in(client.archive().read()) == ["dir", "dir/open"]
    with client.watch() as watch:
        for name in ("private/b", "late.key", "hidden/b", "late.env", "late"):
            host.file(f"work/dir/{name}")
        assert next(iter(watch)) == Event("created", "dir/late")


def test_searches_and_archives_show_no_more_than_download_does(host: Host) -> None:
    for name in ("in/a", "pub/out/b", "pub/c"):
        host.file(f"work/{name}")
    client = host.serve('endpoints.download.allow = ["pub/out"]').client
    assert names_in(client.archive().read()) == ["pub", "pub/out", "pub/out/b"]
    assert [match.path for match in client.search(text="decoy").matches] == ["pub/out/b"]
    with refused("path_denied"):
        client.archive("in/a")
    assert client.stat("in/a").size == 5


def test_links_are_followed_only_if_asked_and_only_to_what_is_allowed(host: Host) -> None:
    host.file("work/out/real/file", "public")
    host.file("work/secret/file")
    for name, target in {"near": "real", "far": "../secret", "home": "../../home", "loop": "loop"}.items():
        host.link(f"work/out/{name}", target)
    host.link("work/out/last", "real/file")
    host.file("home/file")
    strict = host.serve('endpoints.files.allow = ["out"]').client
    for path in ("out/near/file", "out/last", "out/far/file", "out/far/missing"):
        with refused("link_refused"):
            strict.download(path)
        with refused("link_refused"):
            strict.upload(path, b"")
    assert strict.stat("out/last").kind == "link"

    client = host.serve('endpoints.files = { allow = ["out"], followLinks = true }').client
    assert client.download("out/near/file").read() == b"public"
    assert client.upload("out/last", b"new").path == "out/real/file"
    for path in ("out/far/file", "out/home/file"):
        with refused("path_denied"):
            client.download(path)
        with refused("path_denied"):
            client.upload(path, b"")
    with refused("link_refused"):
        client.download("out/loop")


def test_outside_the_workspace_takes_both_the_profile_and_allow(host: Host) -> None:
    shared, other = host.file("shared/a"), host.file("other/a")
    host.file("agent.toml", f'files.read = ["{shared.parent}"]')
    with refused("path_denied"):
        host.serve(tokens=PROFILED).client.download(str(shared))
    client = host.serve('endpoints.files.allow = ["/"]', PROFILED).client
    assert client.download(str(shared)).read() == b"decoy"
    for path in (str(other), str(host.root / "agent.token"), "/proc/self/environ"):
        with refused("path_denied"):
            client.download(path)
    # The jail's own /tmp would take the file and lose it.
    for path in (str(shared), "/tmp/lost", str(host.root / "home/lost")):
        with refused("path_denied"):
            client.upload(path, b"")


def test_what_the_host_would_run_cannot_be_uploaded(host: Host) -> None:
    client = host.serve().client
    assert client.run(["git", "init", "-q"]).exit.exit_code == 0
    client.upload(".git/description", b"")
    for path in (".git/hooks/pre-commit", ".git/config", ".git/commondir", ".claude/settings.json", ".mcp.json"):
        with refused("path_denied"):
            client.upload(path, b"")
    client.upload("settings/settings.json", b"")
    with refused("path_denied"):
        client.move("settings", ".claude")


def test_nor_in_a_deeper_repository(host: Host) -> None:
    client = host.serve().client
    assert client.run(["git", "init", "-q", "deep"]).exit.exit_code == 0
    client.upload("deep/config", b"[core]\nfsmonitor = x\n")
    for path in ("deep/.git/hooks/pre-commit", "deep/.git/commondir", "new/.git", ".agents/skill"):
        with refused("path_denied"):
            client.upload(path, b"gitdir: elsewhere")
    with refused("path_denied"):
        client.upload("deep/.git/config", b"[core]\nfsmonitor = x\n", overwrite=True)
    with refused("path_denied"):
        client.move("deep/config", "deep/.git/config", overwrite=True)


def test_a_move_needs_delete_on_its_source_and_write_on_its_target(host: Host) -> None:
    for name in ("keep/a", "free/a", "free/b"):
        host.file(f"work/{name}")
    client = host.serve('endpoints.delete.deny = ["keep"]\nendpoints.upload.deny = ["shut", "box/a"]').client
    for source, target in (("keep/a", "a"), ("free/a", "shut/a"), ("free", "box")):
        with refused("path_denied"):
            client.move(source, target)
    client.move("free/b", "keep/b")
    assert host.tree() == ["free", "free/a", "keep", "keep/a", "keep/b"]
    for settings, code in (("delete.enabled = false", "endpoint_disabled"), ("upload.readOnly = true", "read_only")):
        with refused(code):
            host.serve(f"endpoints.{settings}").client.move("free/a", "a")


def test_a_tree_with_something_denied_is_neither_moved_nor_deleted(host: Host) -> None:
    for name in ("a", "m/secret", "z"):
        host.file(f"work/dir/{name}")
    before = host.tree()
    client = host.serve('endpoints.files.deny = ["dir/m/secret"]').client
    with refused("path_denied"):
        client.move("dir", "elsewhere")
    with refused("path_denied"):
        client.delete("dir", recursive=True)
    assert host.tree() == before
    assert client.delete("dir/a") == 1
    assert client.upload("dir/z", b"new").size == 3


def test_a_glob_holds_in_a_workspace_whose_name_looks_like_one(one_host: Host) -> None:
    one_host.file("w[1]/dir/a")
    client = one_host.serve('endpoints.files.deny = ["dir/*.key"]', TOKEN.replace('"work"', '"w[1]"')).client
    client.upload("dir/b", b"")
    with refused("path_denied"):
        client.upload("dir/b.key", b"")


def test_a_glob_holds_where_a_link_on_its_way_leads(one_host: Host) -> None:
    one_host.file("work/v[1]/a.key")
    one_host.file("work/v[1]/a.txt")
    one_host.link("work/current", "v[1]")
    for settings, shown in (("", True), ('endpoints.download.deny = ["current/*.key"]', False)):
        client = one_host.serve(settings).client
        archive = client.archive(".").read()
        assert b"a.txt" in archive and (b"a.key" in archive) == shown
        client.upload("v[1]/late.key", b"decoy")
        found = {match.path for match in client.search(".", text="decoy").matches}
        assert found == {"v[1]/a.txt", *(["v[1]/a.key", "v[1]/late.key"] if shown else [])}
        client.delete("v[1]/late.key")


def test_a_glob_holds_by_name_through_its_link_and_among_the_systems_files(one_host: Host) -> None:
    one_host.file("work/v1/a.key")
    one_host.link("work/current", "v1")
    client = one_host.serve('endpoints.download = { allow = ["/"], deny = ["current/*.key", "**/bin/true"] }').client
    assert client.download("/usr/bin/env").read()
    with refused("link_refused"):
        client.download("current/a.txt")
    for path in ("current/a.key", "/usr/bin/true"):
        with refused("path_denied"):
            client.download(path)


def test_no_call_can_replace_the_workers_program(host: Host) -> None:
    host.binary = host.binary.rename(host.work / "jail")
    host.file("work/other")
    client = host.serve().client
    for name, status in (("other", 0), ("jail", 1)):
        assert client.run(["rm", "-f", name]).exit.exit_code == status
    with refused("path_denied"):
        client.upload("jail", b"")


def test_check_goes_by_the_name_alone(one_host: Host) -> None:
    server = one_host.serve('endpoints.download.allow = ["out"]\nendpoints.run.commands = ["true"]')
    client = server.client
    # With no workspace, whatever touched a file would fail.
    one_host.work.rmdir()
    assert client.check("download", "out/a")
    assert client.check("run", command=["true"])
    assert client.check("download", "in/a").code == "path_denied"
    assert client.check("move", "a", to=".mcp.json").reason == "for `move`, .mcp.json is read-only"
    assert client.check("run", command=["false"]).code == "command_denied"
    with refused("bad_request"):
        client.check("run", "a")
    with refused("bad_request"):
        client.check("dowload")
    assert server.audit("start") == []


# It exchanges a real file with a link to the secret, and a real directory with a link to the secret's.
SWAPPER = """
import ctypes, time
exchange, end = ctypes.CDLL(None).renameat2, time.monotonic() + 600
while time.monotonic() < end:
    for a, b in [(b"out/file", b"out/file-link"), (b"out/dir", b"out/dir-link")]:
        assert exchange(-100, a, -100, b, 2) == 0
    time.sleep(0.0003)
"""


def race(host: Host, settings: str, tries: int) -> Counter[str]:
    for name in ("out/file", "out/dir/file"):
        host.file(f"work/{name}", "public")
    host.file("work/secret/file", "secret")
    host.link("work/out/file-link", "../secret/file")
    host.link("work/out/dir-link", "../secret")
    client = host.serve(settings).client
    swapper = client.start(["python3", "-c", SWAPPER])

    def attempt(number: int) -> str:
        try:
            return client.download("out/file" if number % 2 else "out/dir/file").read().decode()
        except ApiError as error:
            return error.code

    with ThreadPoolExecutor(4) as pool:
        seen = Counter(pool.map(attempt, range(tries)))
    assert client.kill(swapper), "the swapper ended early"
    return seen


def test_the_swapped_link_does_reach_the_secret_where_that_is_allowed(host: Host) -> None:
    assert race(host, "endpoints.download.followLinks = true", 120)["secret"] > 0


@pytest.mark.parametrize("tries", [100, pytest.param(5000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("follow", ["false", "true"])
def test_swapping_a_link_during_downloads_leaks_nothing(one_host: Host, follow: str, tries: int) -> None:
    seen = race(one_host, f'endpoints.download = {{ allow = ["out"], followLinks = {follow} }}', tries)
    print(seen)
    assert set(seen) <= {"public", "link_refused", "path_denied"}
    assert 0 < seen["public"] < tries
