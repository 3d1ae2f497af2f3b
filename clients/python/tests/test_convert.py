"""Conversions, by a real LibreOffice."""

import asyncio
import json
import zipfile
from pathlib import Path

from harness import Host, refused, until

from jail_client import AsyncClient

MEDIA_TYPE = "application/vnd.oasis.opendocument.spreadsheet"
MANIFEST = f"""<m:manifest xmlns:m="urn:oasis:names:tc:opendocument:xmlns:manifest:1.0" m:version="1.2">
<m:file-entry m:full-path="/" m:media-type="{MEDIA_TYPE}"/>
<m:file-entry m:full-path="content.xml" m:media-type="text/xml"/></m:manifest>"""
WORKBOOK = """<office:document-content xmlns:office="urn:oasis:names:tc:opendocument:xmlns:office:1.0"
 xmlns:table="urn:oasis:names:tc:opendocument:xmlns:table:1.0"
 xmlns:text="urn:oasis:names:tc:opendocument:xmlns:text:1.0" office:version="1.2">
<office:body><office:spreadsheet>{}</office:spreadsheet></office:body></office:document-content>"""
SHEET = """<table:table table:name="{0}"><table:table-row>
<table:table-cell office:value-type="string"><text:p>in {0}</text:p></table:table-cell>
</table:table-row></table:table>"""


def test_a_document_is_converted_to_where_it_can_be_downloaded(host: Host) -> None:
    client = host.serve('only = ["upload", "convert", "download"]\nendpoints.download.allow = ["out"]').client
    client.upload("in/note.txt", "你好, world".encode("gbk"))
    [output] = client.convert("in/note.txt", "html", to="out/note.html", encoding="gbk")
    assert output.path == "out/note.html"
    assert "你好" in client.download(output.path).read().decode()
    assert (host.work / output.path).stat().st_uid == host.work.stat().st_uid


def test_the_sheets_of_a_workbook_are_written_all_or_none(one_host: Host) -> None:
    with zipfile.ZipFile(one_host.file("work/book.ods"), "w") as book:
        book.writestr("mimetype", MEDIA_TYPE)
        book.writestr("META-INF/manifest.xml", MANIFEST)
        book.writestr("content.xml", WORKBOOK.format(SHEET.format("one") + SHEET.format("two")))
    with refused("path_denied"):
        one_host.serve('endpoints.upload.deny = ["*-two.csv"]').client.convert("book.ods", "csv")
    assert one_host.tree() == ["book.ods"]
    server = one_host.serve()

    async def convert() -> list[str]:
        async with AsyncClient(server.url, one_host.token) as client:
            return [entry.path for entry in await client.convert("book.ods", "csv")]

    assert asyncio.run(convert()) == ["book-one.csv", "book-two.csv"]
    assert (one_host.work / "book-two.csv").read_text("utf-8-sig").strip() == "in two"


def test_a_conversion_keeps_to_the_paths_and_names_its_failure(one_host: Host) -> None:
    for name in ("secret/a.txt", "in/a.txt", "in/broken.docx"):
        one_host.file(f"work/{name}")
    one_host.link("work/in/link.txt", "../secret/a.txt")
    before = one_host.tree()
    client = one_host.serve('endpoints.convert.allow = ["in"]').client
    for path, to in (("secret/a.txt", "in/a.pdf"), ("secret/missing.txt", "in/a.pdf"), ("in/a.txt", "a.pdf")):
        with refused("path_denied"):
            client.convert(path, "pdf", to=to)
    with refused("link_refused"):
        client.convert("in/link.txt", "pdf")
    with refused("bad_request"):
        client.convert("in/a.txt", "exe")
    with refused("conversion_failed") as raised:
        client.convert("in/broken.docx", "pdf")
    assert raised.value.message.startswith("corrupt")
    assert one_host.tree() == before


def test_a_conversion_writes_nothing_where_uploads_are_read_only(one_host: Host) -> None:
    one_host.file("work/a.txt")
    client = one_host.serve("endpoints.upload.readOnly = true").client
    with refused("read_only"):
        client.convert("a.txt", "html")
    assert "convert" not in client.capabilities() and one_host.tree() == ["a.txt"]
    assert one_host.serve("endpoints.upload.enabled = false").client.convert("a.txt", "html")


def test_an_output_is_not_the_input_nor_named_for_another_format(one_host: Host) -> None:
    one_host.file("work/a.txt")
    client = one_host.serve().client
    for kind, to in (("txt", None), ("txt", "sub/../a.txt"), ("pdf", "b.docx")):
        with refused("bad_request"):
            client.convert("a.txt", kind, to=to, overwrite=True)
    assert one_host.tree() == ["a.txt"] and (one_host.work / "a.txt").read_text() == "decoy"
    assert client.convert("a.txt", "txt", to="b.txt")


def command_lines(pid: int) -> list[bytes]:
    """Those of the processes beneath `pid`."""
    try:
        children = [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
        return [line for it in children for line in (Path(f"/proc/{it}/cmdline").read_bytes(), *command_lines(it))]
    except OSError:
        return []


def test_a_conversion_ends_when_its_client_goes(one_host: Host) -> None:
    one_host.file("work/long.txt", "a line\n" * 3_000_000)
    server = one_host.serve()
    body = json.dumps({"path": "long.txt", "format": "pdf"})
    with server.send("POST /v1/documents/convert", f"Content-Length: {len(body)}\r\n\r\n{body}"):
        until(lambda: any(b"soffice" in words for pid in server.jails() for words in command_lines(pid)))
    until(lambda: not server.jails())
    assert server.stop() == 0
    assert one_host.tree() == ["long.txt"]
