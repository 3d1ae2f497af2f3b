//! Writes a table as a flat OpenDocument spreadsheet, in which each cell's type is stated.
//!
//! A field becomes a number only if that number shows as the very same text. All else stays text,
//! so nothing becomes a formula or a date, and `007` keeps its zeros.

use std::fmt::Write;

use quick_xml::escape::escape;

use super::table::CsvTable;
use crate::office::error::{Code, Result, corrupt, too_large};
use crate::office::format::Grid;

/// What every LibreOffice can hold. It drops the rest in silence.
const GRID: Grid = Grid { rows: 1 << 20, columns: 1 << 10, of: "a spreadsheet" };
/// Excel drops the rest of a longer cell.
const MAX_FIELD_LEN: usize = 32_767;
/// The digits that a spreadsheet's number keeps.
const DIGITS: usize = 15;
/// In characters. Longer text wraps.
const MAX_COLUMN_WIDTH: usize = 60;
const MAX_SIZE: usize = 512 << 20;

pub(super) fn write(table: &CsvTable, name: &str) -> Result<String> {
    let (mut rows, mut widths, mut last) = (String::new(), Vec::new(), 0);
    table.each_row(|number, record| {
        GRID.check(number, record.len())?;
        if rows.len() > MAX_SIZE {
            return Err(too_large("it has too many cells"));
        }
        rows.extend((last + 1..number).map(|_| "<t:table-row><t:table-cell/></t:table-row>"));
        last = number;
        widths.resize(widths.len().max(record.len()), 0);
        rows.push_str("<t:table-row>");
        for (field, widest) in record.iter().zip(&mut widths) {
            check(field, number)?;
            *widest = width(field).max(*widest);
            cell(&mut rows, field, table.separator);
        }
        rows.push_str("</t:table-row>\n");
        Ok(())
    })?;
    rows.insert_str(0, &head(&widths, name));
    Ok(rows + "</t:table></o:spreadsheet></o:body></o:document>")
}

fn check(field: &str, row: usize) -> Result<()> {
    let is_forbidden = |c: &char| matches!(c, '\u{fffe}' | '\u{ffff}') || *c < ' ' && !"\t\r\n".contains(*c);
    if let Some(forbidden) = field.chars().find(is_forbidden) {
        return Err(corrupt(format_args!("row {row} has the control character U+{:04X}", u32::from(forbidden)))
            .with_fix("remove it, since no cell can hold it"));
    }
    if field.len() > MAX_FIELD_LEN && field.encode_utf16().count() > MAX_FIELD_LEN {
        let cause = format!("a field in row {row} is longer than the {MAX_FIELD_LEN} characters that a cell holds");
        return Err(Code::TooLarge.because(cause).with_fix("shorten or split it"));
    }
    Ok(())
}

fn cell(xml: &mut String, field: &str, separator: u8) {
    if field.is_empty() {
        return xml.push_str("<t:table-cell/>");
    }
    // Where fields are not separated by commas, 1.234 may be a thousand and more.
    if let Some(places) = decimal_places(field).filter(|places| *places != 3 || separator == b',') {
        let _ = write!(xml, r#"<t:table-cell t:style-name="n{places}" o:value-type="float" o:value="{field}"/>"#);
        return;
    }
    let style = if width(field) > MAX_COLUMN_WIDTH { "long" } else { "text" };
    let _ = write!(xml, r#"<t:table-cell t:style-name="{style}" o:value-type="string">"#);
    for line in field.replace("\r\n", "\n").split(['\n', '\r']) {
        let _ = write!(xml, "<x:p>{}</x:p>", escape(line));
    }
    xml.push_str("</t:table-cell>");
}

/// If `field` is a number as a spreadsheet would write it back.
fn decimal_places(field: &str) -> Option<usize> {
    let size = field.strip_prefix('-').unwrap_or(field);
    let (whole, fraction) = size.split_once('.').unwrap_or((size, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    let plain = digits().all(|digit| digit.is_ascii_digit()) && digits().count() <= DIGITS && !size.ends_with('.');
    let padded = whole.is_empty() || whole.len() > 1 && whole.starts_with('0');
    let negative_zero = size != field && digits().all(|digit| digit == b'0');
    (plain && !padded && !negative_zero).then_some(fraction.len())
}

/// Of the longest line, with East Asian characters counted twice.
fn width(field: &str) -> usize {
    let of_line = |line: &str| line.chars().map(|c| if c < '\u{2e80}' { 1 } else { 2 }).sum();
    field.lines().map(of_line).max().unwrap_or(0)
}

/// All before the first row. Each column is wide enough that a page shows its cells whole.
fn head(widths: &[usize], name: &str) -> String {
    let mut xml = String::from(r#"<?xml version="1.0" encoding="UTF-8"?><o:document"#);
    let spaces = [("o", "office"), ("t", "table"), ("x", "text"), ("s", "style"), ("n", "datastyle")];
    for (prefix, space) in spaces.into_iter().chain([("f", "xsl-fo-compatible")]) {
        let _ = write!(xml, r#" xmlns:{prefix}="urn:oasis:names:tc:opendocument:xmlns:{space}:1.0""#);
    }
    xml.push_str(
        r#" o:version="1.2" o:mimetype="application/vnd.oasis.opendocument.spreadsheet"><o:automatic-styles>
        <n:text-style s:name="plain"><n:text-content/></n:text-style>
        <s:style s:name="text" s:family="table-cell" s:data-style-name="plain"/>
        <s:style s:name="long" s:family="table-cell" s:data-style-name="plain">
        <s:table-cell-properties f:wrap-option="wrap"/></s:style>"#,
    );
    for places in 0..DIGITS {
        let _ = write!(
            xml,
            r#"<n:number-style s:name="d{places}"><n:number n:decimal-places="{places}" n:min-integer-digits="1"/>
            </n:number-style><s:style s:name="n{places}" s:family="table-cell" s:data-style-name="d{places}"/>"#
        );
    }
    let mut columns = String::new();
    for (index, width) in widths.iter().enumerate() {
        let points = (*width).clamp(4, MAX_COLUMN_WIDTH) * 7 + 12;
        let _ = write!(
            xml,
            r#"<s:style s:name="c{index}" s:family="table-column">
            <s:table-column-properties s:column-width="{points}pt"/></s:style>"#
        );
        let _ = write!(columns, r#"<t:table-column t:style-name="c{index}"/>"#);
    }
    // Excel's rules for the name of a sheet.
    let allowed = |c: char| if c.is_alphanumeric() || " -.()".contains(c) { c } else { '_' };
    let name: String = name.chars().take(31).map(allowed).collect();
    xml + &format!(r#"</o:automatic-styles><o:body><o:spreadsheet><t:table t:name="{name}">{columns}"#)
}
