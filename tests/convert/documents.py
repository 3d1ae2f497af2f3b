"""Writes and reads the tests' documents with libraries that owe nothing to LibreOffice.

Usage: documents.py FUNCTION PATH [ARGUMENT...]
"""

import io
import json
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import docx
import openpyxl
import pptx
import xlsxwriter
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.oxml.ns import qn
from msoffcrypto.format.ooxml import OOXMLFile
from PIL import Image

TEXT = "Quarterly café 张三"


def picture() -> io.BytesIO:
    png = io.BytesIO()
    Image.new("RGB", (40, 40), "red").save(png, "PNG")
    png.seek(0)
    return png


def red_square(path: str) -> None:
    Path(path).write_bytes(picture().read())


def report(path: str, pages: str = "1") -> None:
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "In the header"
    document.add_paragraph(TEXT, style="List Number")
    document.add_picture(picture())
    for page in range(2, int(pages) + 1):
        document.add_page_break()
        document.add_paragraph(f"Page {page}")
    document.save(path)


def workbook(path: str, *more_sheets: str) -> None:
    """Its formulas have no stored results."""
    book = openpyxl.Workbook()
    book.active.title = "First"
    book.active.column_dimensions["A"].width = 30
    book.active.append([TEXT, "007", 6, 7, "=C1*D1"])
    book.active.add_image(openpyxl.drawing.image.Image(picture()), "A3")
    for name in more_sheets:
        sheet = book.create_sheet(name)
        if name != "Empty":
            sheet.append([name, "=First!E1+1"])
        if name == "Hidden":
            sheet.sheet_state = "hidden"
    book.save(path)


def workbook_with_zeros(path: str) -> None:
    """This library stores 0 as the result of each formula."""
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet().write_row(0, 0, [6, 7, "=A1*B1"])


def workbook_from_excel(path: str) -> None:
    """It stores the results of functions that LibreOffice lacks."""
    with xlsxwriter.Workbook(path) as book:
        book.calc_on_load = False
        sheet = book.add_worksheet()
        sheet.write_formula("A1", '=_xlfn.STOCKHISTORY("X",1)', None, 42)
        sheet.write_formula("B1", "=_xlfn.XLOOKUP(1,D1:D2,E1:E2)", None, "R&D")
        sheet.write_formula("C1", "=A1+1", None, 43)


def workbook_with_formulas(path: str, stored: str, *formulas: str) -> None:
    """Each has the result `stored`, which is to be believed unless it is empty."""
    with xlsxwriter.Workbook(path) as book:
        book.calc_on_load = not stored
        sheet = book.add_worksheet()
        for column, formula in enumerate(formulas):
            sheet.write_formula(0, column, formula, None, stored or 0)


def slow_workbook(path: str) -> None:
    """It takes hours to calculate."""
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for row in range(20_000):
            sheet.write(row, 0, f"=SUMPRODUCT(LEN(ROW(B1:B900000)&{row}))")


def slides(path: str) -> None:
    deck = pptx.Presentation()
    first = deck.slides.add_slide(deck.slide_layouts[1])
    first.shapes.title.text = TEXT
    first.placeholders[1].text = "R&D  <first>\nsecond"
    first.notes_slide.notes_text_frame.text = "Say this"
    table = deck.slides.add_slide(deck.slide_layouts[6]).shapes.add_table(1, 2, 0, 0, 4_000_000, 500_000).table
    table.cell(0, 0).text, table.cell(0, 1).text = "left", "right"
    deck.save(path)


def han(path: str, font: str, language: str = "en-US") -> None:
    """Characters whose Chinese and Japanese shapes differ."""
    document = docx.Document()
    run = document.add_paragraph().add_run("直骨门关")
    run.font.size, run.font.name = docx.shared.Pt(60), font
    properties = run.element.rPr
    properties.rFonts.set(qn("w:eastAsia"), font)
    properties.append(properties.makeelement(qn("w:lang"), {qn("w:eastAsia"): language}))
    document.save(path)


def ink(path: str) -> None:
    """Prints the dark pixels of a page, wherever on it they lie."""
    dark = Image.open(path).convert("L").point(lambda shade: 255 * (shade < 128))
    print("".join("01"[shade > 127] for shade in dark.crop(dark.getbbox()).resize((200, 50)).tobytes()))


def linking(path: str, *targets: str) -> None:
    """Its pictures are links."""
    document = docx.Document()
    document.add_paragraph(TEXT)
    for target in targets:
        blip = next(document.add_picture(picture())._inline.iter(qn("a:blip")))
        document.part.rels.pop(blip.attrib.pop(qn("r:embed")))
        blip.set(qn("r:link"), document.part.relate_to(target, RELATIONSHIP_TYPE.IMAGE, is_external=True))
    document.save(path)


def encrypt(path: str, source: str) -> None:
    with open(source, "rb") as plain, open(path, "wb") as locked:
        OOXMLFile(plain).encrypt("decoy", locked)


def halve_part(path: str, source: str, part: str) -> None:
    """A sound archive, one of whose parts is cut short."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            new.writestr(name, content[: len(content) // 2] if name == part else content)


def cells(path: str) -> None:
    """Prints the first sheet as JSON, in which a formula is an object."""
    rows = openpyxl.load_workbook(path).worksheets[0].iter_rows()
    print(json.dumps([[{"formula": c.value} if c.data_type == "f" else c.value for c in row] for row in rows]))


def words(path: str) -> None:
    """Prints the XML of a package without its markup."""
    with zipfile.ZipFile(path) as package:
        for name in package.namelist():
            if name.endswith(".xml") and (content := package.read(name)):
                print("".join(ElementTree.fromstring(content).itertext()))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
