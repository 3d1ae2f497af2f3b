//! The reference's examples load, and it covers the whole vocabulary.

use serde_json::Value;

use crate::support::*;

const REFERENCE: &str = include_str!("../../docs/policy.md");

/// Each fenced example: its format, and its text.
fn examples() -> impl Iterator<Item = (&'static str, &'static str)> {
    let blocks = REFERENCE.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    blocks.filter(|(format, _)| ["toml", "json"].contains(format))
}

fn keys(schema: &Value) -> Vec<String> {
    let own = schema["properties"].as_object().into_iter().flatten().map(|(key, _)| key.clone());
    own.chain(schema["$defs"].as_object().into_iter().flatten().flat_map(|(_, part)| keys(part))).collect()
}

#[test]
fn every_example_is_valid() {
    let host = Machine::new();
    let is_site = |text: &str| text.starts_with("# site.toml");
    // The examples name directories that this machine lacks.
    let localised = |text: &str| {
        text.replace("\"/data", &format!("\"{}", host.at("data"))).replace("\"/opt", &format!("\"{}", host.at("opt")))
    };
    host.dir("data/papers").dir("data/handbook").dir("data/results").dir("opt/skills").dir("opt/venv");
    let site: String = examples().filter(|(_, text)| is_site(text)).map(|(_, text)| localised(text)).collect();
    host.file("site.toml", site);
    for (format, text) in examples().filter(|(_, text)| !is_site(text)) {
        let name = format!("example.{format}");
        host.file(&name, localised(text))
            .cli(&["check", "--site", "../site.toml", "--profile", &host.at(&name)])
            .ran()
            .stdout();
    }
}

#[test]
fn the_published_schemas_are_current_and_every_key_has_an_example() {
    let host = Machine::new();
    for (kind, published) in [
        ("profile", include_str!("../../docs/profile.schema.json")),
        ("site", include_str!("../../docs/site.schema.json")),
    ] {
        let schema = host.cli(&["schema", kind]).ran();
        assert_eq!(schema.stdout(), published.trim_end(), "run `jail schema {kind} > docs/{kind}.schema.json`");
        for key in keys(&schema.json()) {
            let forms = [format!("{key} ="), format!("[{key}]"), format!("\"{key}\":")];
            assert!(examples().any(|(_, text)| forms.iter().any(|form| text.contains(form))), "no example of `{key}`");
        }
    }
}
