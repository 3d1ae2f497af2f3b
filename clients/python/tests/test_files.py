"""What the file endpoints do when nothing is denied."""

import io
import os
import random
import socket
import tarfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Host, refused, until

from jail_client import ConnectionFailed, Event, Match


def test_bytes_and_odd_names_make_the_round_trip(host: Host) -> None:
    client = host.serve().client
    content = random.Random(1).randbytes(1_000_003)
    for name in ("new/dir/a.bin", "空 白+&=%41?#\r\nX: y", "~/$HOME/[a]*", " lead", "-rf"):
        entry = client.upload(name, io.BytesIO(content))
        assert (entry.path, entry.kind, entry.size) == (name, "file", len(content))
        assert (host.work / name).read_bytes() == content
        assert (host.work / name).stat().st_uid == host.work.stat().st_uid
        assert client.download(name).read() == content
    client.upload("empty", b"")
    assert client.download(f"{host.work}/new/../empty").read() == b""


def test_an_upload_replaces_a_file_and_keeps_its_mode(host: Host) -> None:
    host.file("work/script", "old").chmod(0o750)
    client = host.serve().client
    with refused("already_exists"):
        client.upload("script", b"no", overwrite=False)
    assert (host.work / "script").read_text() == "old"
    assert client.upload("script", b"new").mode == 0o750
    assert (host.work / "script").read_text() == "new"
    assert host.tree() == ["script"]


@pytest.mark.parametrize("path", ["old", "new/dir/file"])
def test_a_broken_upload_leaves_nothing_and_keeps_the_old_file(host: Host, path: str) -> None:
    host.file("work/old", "kept")
    server = host.serve()
    for rest in ("Content-Length: 9\r\n\r\nhalf", "Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n"):
        with server.send(f"PUT /v1/files/upload?path={path}", rest) as stream:
            stream.shutdown(socket.SHUT_WR)
            assert b"bad_framing" in stream.makefile("rb").read()
    until(lambda: not server.jails())
    assert host.tree() == ["old"]
    assert (host.work / "old").read_text() == "kept"


def test_killing_the_server_in_an_upload_leaves_nothing(host: Host) -> None:
    server = host.serve()

    def content() -> Iterator[bytes]:
        yield bytes(32 << 20)
        assert host.tree() == []
        server.process.kill()
        server.process.wait()
        yield b"more"

    with pytest.raises(ConnectionFailed):
        server.client.upload("dir/file", content())
    assert host.tree() == []


def test_a_wrong_kind_of_file_is_named_and_holds_nothing_up(host: Host) -> None:
    host.file("work/dir/file")
    client = host.serve().client
    assert client.run(["mkfifo", "fifo"]).exit.exit_code == 0
    for path in ("dir", "fifo", "dir/file/below"):
        with refused("wrong_kind"):
            client.download(path)
        with refused("wrong_kind"):
            client.upload(path, b"")
    with refused("wrong_kind"):
        client.list("dir/file")
    with refused("not_found"):
        client.download("dir/missing/file")
    for path in ("", "new/", "a\0b", "x" * 256):
        with refused("bad_request"):
            client.upload(path, b"")
    assert client.search(text="decoy").matches == [Match("dir/file", 1, "decoy")]


def test_a_listing_comes_in_pages(host: Host) -> None:
    for name in ("b", "a", "c/inner"):
        host.file(f"work/{name}", "12345")
    host.link("work/d", "a")
    client = host.serve().client
    first = client.list(limit=3)
    rest = client.list(after=first.next)
    assert [(entry.path, entry.kind, entry.target) for entry in first.entries + rest.entries] == [
        ("a", "file", None),
        ("b", "file", None),
        ("c", "directory", None),
        ("d", "link", "a"),
    ]
    assert rest.next is None
    entry, real = client.stat("c/inner"), (host.work / "c/inner").stat()
    assert (entry.size, entry.mode) == (5, real.st_mode & 0o777)
    assert abs(entry.modified - real.st_mtime) < 1e-3


def test_a_search_finds_names_and_lines(host: Host) -> None:
    host.file("work/src/a.py", "one\r\nthe needle\r\n")
    host.file("work/src/deep/b.py", "needle, needle")
    host.file("work/c.txt", b"\xff needle")
    client = host.serve().client
    assert [match.path for match in client.search(glob="*.py").matches] == ["src/a.py", "src/deep/b.py"]
    assert [match.path for match in client.search("src", glob="deep/*").matches] == ["src/deep/b.py"]
    found = client.search(glob="*.py", text="needle")
    assert found.matches == [Match("src/a.py", 2, "the needle"), Match("src/deep/b.py", 1, "needle, needle")]
    assert not found.truncated
    cut = client.search(text="needle", limit=1)
    assert (cut.matches, cut.truncated) == ([Match("c.txt", 1, "\ufffd needle")], True)
    with refused("bad_request"):
        client.search(glob="[")


def test_a_move_loses_nothing_unasked(host: Host) -> None:
    host.file("work/dir/a", "a")
    host.file("work/b", "b")
    client = host.serve().client
    assert client.move("dir", "new/place").path == "new/place"
    with refused("already_exists"):
        client.move("b", "new/place/a")
    with refused("conflict"):
        client.move("new", "new/made/inside")
    with refused("not_found"):
        client.move("missing", "made/x")
    client.move("b", "new/place/a", overwrite=True)
    assert host.tree() == ["new", "new/place", "new/place/a"]
    assert (host.work / "new/place/a").read_text() == "b"


def test_a_delete_takes_links_and_not_their_targets(host: Host) -> None:
    host.file("work/kept/file")
    host.file("work/dir/sub/file")
    host.link("work/dir/link", "../kept")
    client = host.serve("endpoints.files.followLinks = true").client
    with refused("not_empty"):
        client.delete("dir")
    with refused("path_denied"):
        client.delete(".", recursive=True)
    assert client.delete("dir", recursive=True) == 4
    assert host.tree() == ["kept", "kept/file"]


def test_an_archive_holds_the_tree(host: Host) -> None:
    long, odd = "long/" * 40 + "name", os.fsdecode(b"\xff")
    host.file(f"work/out/{long}", "deep").chmod(0o755)
    host.file(f"work/out/{odd}", "odd")
    host.link("work/out/link", host.file("home/notes"))
    client = host.serve().client
    with tarfile.open(fileobj=io.BytesIO(client.archive("out").read())) as tar:
        files = {
            item.name: (file.read(), item.mode) for item in tar if item.isfile() and (file := tar.extractfile(item))
        }
        assert files == {long: (b"deep", 0o755), odd: (b"odd", 0o644)}
        assert tar.getmember("link").linkname == str(host.root / "home/notes")
    with tarfile.open(fileobj=io.BytesIO(client.archive(f"out/{long}").read())) as tar:
        assert tar.getnames() == ["name"]


def test_a_file_that_shrinks_breaks_its_download(one_host: Host) -> None:
    os.truncate(one_host.file("work/big"), 1 << 30)
    local = one_host.file("local", "old")
    client = one_host.serve().client
    download, archive = client.download("big"), iter(client.archive())
    assert next(archive).startswith(b"big")
    os.truncate(one_host.work / "big", 0)
    with pytest.raises(ConnectionFailed):
        download.save(local)
    with pytest.raises(ConnectionFailed):
        list(archive)
    assert local.read_text() == "old"
    assert not list(one_host.root.glob(".*"))


def test_a_watch_reports_changes_in_new_directories_too(host: Host) -> None:
    host.file("work/old")
    client = host.serve().client
    with client.watch() as watch:
        events = iter(watch)
        client.upload("old", b"replaced")
        assert next(events) == Event("created", "old")
        client.upload("a/b/file", b"")
        assert Event("created", "a/b/file") in events
        host.file("work/a/b/file", "more")
        assert Event("modified", "a/b/file") in events
        client.move("a", "z")
        assert Event("deleted", "a") in events
        assert Event("created", "z/b/file") in events
        client.delete("z/b/file")
        assert Event("deleted", "z/b/file") in events
    assert list(client.watch(timeout=0.01)) == []
    with client.watch("z/b") as watch:
        client.delete("z/b")
        assert list(watch) == [Event("deleted", "z/b")]


def test_cancelling_a_stream_ends_its_jail(one_host: Host) -> None:
    os.truncate(one_host.file("work/big"), 1 << 30)
    server = one_host.serve()
    watch, download = server.client.watch(), server.client.download("big")
    assert len(server.jails()) == 2
    with ThreadPoolExecutor() as pool:
        events = pool.submit(list, watch)
        until(events.running)
        watch.cancel()
        assert events.result() == []
    download.cancel()
    with pytest.raises(ConnectionFailed):
        download.read()
    until(lambda: not server.jails())
