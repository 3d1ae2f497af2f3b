//! Reads the text out of a flat OpenDocument file, for what LibreOffice's own text export lacks.

use quick_xml::events::Event;

use super::error::{Code, Result};

/// What is no part of the text: pictures, remarks, deletions, and numbers that only a layout has.
const SKIPPED_ELEMENTS: [&str; 6] =
    ["office:binary-data", "office:annotation", "text:tracked-changes", "svg:title", "svg:desc", "text:page-number"];

/// The name and text of each outermost element that has one of the names `wanted`, in their order.
/// A paragraph is a line, and so is a row of a table, with tabs between its cells.
pub(super) fn texts<'a>(xml: &[u8], wanted: &[&'a str]) -> Result<Vec<(&'a str, String)>> {
    read(xml, wanted).map_err(|error| Code::Failed.because(format_args!("LibreOffice wrote broken XML: {error}")))
}

fn read<'a>(xml: &[u8], wanted: &[&'a str]) -> Result<Vec<(&'a str, String)>, quick_xml::Error> {
    let mut reader = quick_xml::Reader::from_reader(xml);
    reader.config_mut().expand_empty_elements = true;
    let (mut texts, mut text) = (Vec::new(), String::new());
    // The open elements from the wanted one on, each with whether its characters are text.
    let mut open: Vec<bool> = Vec::new();
    loop {
        let in_paragraph = open.last() == Some(&true);
        match reader.read_event()? {
            Event::Start(element) => match element.name().0 {
                name if SKIPPED_ELEMENTS.contains(&name) => _ = reader.read_to_end(element.name())?,
                name if open.is_empty() && !wanted.contains(&name) => {}
                name => {
                    let count = element.try_get_attribute("text:c")?.and_then(|count| count.value.parse::<u8>().ok());
                    match name {
                        "text:s" => text.push_str(&" ".repeat(count.unwrap_or(1).into())),
                        "text:tab" => text.push('\t'),
                        "text:line-break" => text.push('\n'),
                        "text:note-body" => text.push(' '),
                        _ => {}
                    }
                    let inline = matches!(name, "text:span" | "text:a") || in_paragraph && is_field(name);
                    open.push(inline || matches!(name, "text:p" | "text:h" | "text:note-citation"));
                }
            },
            Event::End(element) if open.pop().is_some() => {
                match element.name().0 {
                    "text:p" | "text:h" => text.push('\n'),
                    "table:table-cell" | "table:covered-table-cell" => end_with(&mut text, '\n', '\t'),
                    "table:table-row" => end_with(&mut text, '\t', '\n'),
                    _ => {}
                }
                if let Some(name) = wanted.iter().find(|name| open.is_empty() && **name == element.name().0) {
                    texts.push((*name, std::mem::take(&mut text).trim().to_owned()));
                }
            }
            Event::Text(characters) if in_paragraph => text.push_str(&characters),
            Event::GeneralRef(name) if in_paragraph => {
                text.push_str(&quick_xml::escape::unescape(&format!("&{};", &*name))?)
            }
            Event::Eof => return Ok(texts),
            _ => {}
        }
    }
}

/// Whether an element in a paragraph holds characters of it, rather than paragraphs of its own.
fn is_field(name: &str) -> bool {
    name.starts_with("text:") && name != "text:note"
}

fn end_with(text: &mut String, instead_of: char, end: char) {
    if text.ends_with(instead_of) {
        text.pop();
    }
    text.push(end);
}
