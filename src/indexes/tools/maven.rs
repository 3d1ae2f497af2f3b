//! The mirrors in Maven's settings.

use std::collections::BTreeMap;
use std::fmt::Write;

use quick_xml::escape::{escape, unescape};
use quick_xml::events::Event;

use super::reader::SettingsReader;
use crate::policy::ToolConfig;

const FIELDS: [&str; 4] = ["id", "mirrorOf", "url", "blocked"];

type Mirror = BTreeMap<&'static str, String>;

pub(super) fn config(reader: &mut SettingsReader) -> ToolConfig {
    let installed = reader.caller.search_path().find_map(|bin| bin.join("mvn").canonicalize().ok());
    let global = installed.and_then(|program| Some(program.parent()?.with_file_name("conf/settings.xml")));
    let mut elements = String::new();
    for file in [reader.caller.home.join(".m2/settings.xml")].into_iter().chain(global) {
        let Some(text) = reader.file(&file) else { continue };
        let Some(mirrors) = mirrors(&text).filter(|_| !text.contains('\0')) else {
            reader.ignore(&file, "it is not valid XML in UTF-8");
            continue;
        };
        for mut mirror in mirrors {
            if mirror.get("blocked").is_none_or(|blocked| blocked != "true") {
                let written = expand(mirror.get("url").map_or("", String::as_str), reader);
                let Some(url) = reader.index(&written) else {
                    reader.ignore(&file, "the `url` of a mirror is no address");
                    continue;
                };
                mirror.insert("url", url);
            }
            elements.push_str("<mirror>");
            for (field, value) in mirror {
                let _ = write!(elements, "<{field}>{}</{field}>", escape(value));
            }
            elements.push_str("</mirror>\n");
        }
    }
    // Also with no mirror: the cache may hold an earlier jail's mount point, and Maven takes no empty file.
    ToolConfig::Maven(format!("<settings><mirrors>\n{elements}</mirrors></settings>\n"))
}

/// Replaces each `${env.NAME}`.
fn expand(text: &str, reader: &mut SettingsReader) -> String {
    let placeholder = |name: &str| format!("${{env.{name}}}");
    let variables = reader.variables(|name| text.contains(&placeholder(name)));
    variables.iter().fold(text.to_owned(), |text, (name, value)| text.replace(&placeholder(name), value))
}

fn mirrors(text: &str) -> Option<Vec<Mirror>> {
    let mut reader = quick_xml::Reader::from_str(text);
    let (mut all, mut open) = (Vec::new(), None);
    loop {
        match (reader.read_event().ok()?, &mut open) {
            (Event::Start(element), None) if element.name().0 == "mirror" => open = Some(Mirror::new()),
            (Event::Start(element), Some(mirror)) => {
                let content = reader.read_text(element.name()).ok()?;
                if let Some(field) = FIELDS.into_iter().find(|field| *field == element.name().0) {
                    let literal = content.trim().strip_prefix("<![CDATA[").and_then(|rest| rest.strip_suffix("]]>"));
                    let value = match literal {
                        Some(literal) => literal.trim().to_owned(),
                        None => unescape(content.trim()).ok()?.into_owned(),
                    };
                    mirror.insert(field, value);
                }
            }
            (Event::End(_), _) => all.extend(open.take()),
            (Event::Eof, _) => return Some(all),
            _ => {}
        }
    }
}
