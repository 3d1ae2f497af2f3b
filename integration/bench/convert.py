#!/usr/bin/env python3
"""Times `jail convert` against LibreOffice under bubblewrap with a fresh user profile.

The two take turns on the same documents, so that both meet the same load. Each output is read back.
Exits with 1 if a ratio is above its target.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

BATCH = 20
MAX_RATIO_FOR_ONE = 0.85
MAX_RATIO_FOR_BATCH = 0.5

SCHEMAS = "http://schemas.openxmlformats.org"
TYPES = (
    f'<Types xmlns="{SCHEMAS}/package/2006/content-types">'
    '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
    '<Override PartName="/word/document.xml" '
    'ContentType="application/vnd.openxmlformats-officedocument.wordprocessingml.document.main+xml"/></Types>'
)
RELATIONSHIPS = (
    f'<Relationships xmlns="{SCHEMAS}/package/2006/relationships"><Relationship Id="main" '
    f'Type="{SCHEMAS}/officeDocument/2006/relationships/officeDocument" Target="word/document.xml"/></Relationships>'
)


def write_report(path: Path) -> Path:
    """A few pages, each paragraph of which names the file."""
    line = f"This is {path.stem}. " + "Sales rose in every region, and costs held steady. " * 6
    body = f"<w:p><w:r><w:t>{line}</w:t></w:r></w:p>" * 40
    document = f'<w:document xmlns:w="{SCHEMAS}/wordprocessingml/2006/main"><w:body>{body}</w:body></w:document>'
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as package:
        package.writestr("[Content_Types].xml", TYPES)
        package.writestr("_rels/.rels", RELATIONSHIPS)
        package.writestr("word/document.xml", document)
    return path


def under_bubblewrap(document: Path) -> list[str]:
    """The usual recipe. It has the host's font cache, as the jail does."""
    shown = ["/usr", "/bin", "/lib", "/lib64", "/etc", "/var/cache/fontconfig", "/var/lib/libreoffice"]
    work = str(document.parent)
    return [
        *["bwrap", "--unshare-all", "--die-with-parent", "--new-session"],
        *(word for path in shown for word in ("--ro-bind-try", path, path)),
        *["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--bind", work, work],
        *["--setenv", "HOME", "/tmp", "--setenv", "PATH", "/usr/bin:/bin"],
        *["soffice", "-env:UserInstallation=file:///tmp/profile", "--headless"],
        *["--convert-to", "pdf", "--outdir", work, str(document)],
    ]


def timed(commands: list[list[str]], documents: list[Path]) -> float:
    """The seconds that the commands take in a row. They must make a PDF of each document."""
    start = time.perf_counter()
    for command in commands:
        subprocess.run(command, cwd=documents[0].parent, check=True, capture_output=True)
    seconds = time.perf_counter() - start
    for document in documents:
        pdf = document.with_suffix(".pdf")
        if f"This is {document.stem}.".encode() not in subprocess.check_output(["pdftotext", pdf, "-"]):
            sys.exit(f"{pdf.name} lacks the text of {document.name}")
        pdf.unlink()
    return seconds


def compare(jail: Path, documents: list[Path], rounds: int) -> tuple[float, float]:
    """The median seconds of `jail` and of the recipe."""
    sides = [[[str(jail), "convert", "--to", "pdf", *map(str, documents)]], [*map(under_bubblewrap, documents)]]
    seconds: list[list[float]] = [[], []]
    for turn in range(rounds):
        for side in (turn % 2, 1 - turn % 2):
            seconds[side].append(timed(sides[side], documents))
    return statistics.median(seconds[0]), statistics.median(seconds[1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jail", type=Path, help="the release binary")
    parser.add_argument("--rounds", type=int, default=3, help="of the batch; one document gets five times as many")
    arguments = parser.parse_args()
    jail, met = arguments.jail.resolve(), True
    with tempfile.TemporaryDirectory() as work:
        documents = [write_report(Path(work, f"report{number}.docx")) for number in range(BATCH)]
        compare(jail, documents[:1], 1)  # Fills the page cache.
        for name, chosen, rounds, max_ratio in [
            ("one document", documents[:1], arguments.rounds * 5, MAX_RATIO_FOR_ONE),
            (f"a batch of {BATCH}", documents, arguments.rounds, MAX_RATIO_FOR_BATCH),
        ]:
            ours, theirs = compare(jail, chosen, rounds)
            met &= ours / theirs <= max_ratio
            print(
                f"{name}: jail {ours:.2f} s, bubblewrap {theirs:.2f} s, ratio {ours / theirs:.2f} (at most {max_ratio})"
            )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
