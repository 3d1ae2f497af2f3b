//! `jail doctor`

use jail::{Finding, Health, Result};
use serde_json::json;

use super::console::{print, table};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: &Arguments) -> Result<u8> {
    let findings = [jail::examine(), jail::office::examine()].concat();
    let usable = findings.iter().all(|finding| finding.health != Health::Broken);
    if arguments.json {
        print(json!({ "usable": usable, "findings": findings }))?;
    } else {
        print(table(&findings.iter().flat_map(rows).collect::<Vec<_>>()))?;
    }
    Ok(u8::from(!usable))
}

fn rows(finding: &Finding) -> impl Iterator<Item = [String; 3]> {
    let health = format!("{:?}", finding.health).to_lowercase();
    let fix = finding.fix.iter().map(|fix| [String::new(), String::new(), format!("fix: {fix}")]);
    [[finding.check.to_owned(), health, finding.detail.clone()]].into_iter().chain(fix)
}
