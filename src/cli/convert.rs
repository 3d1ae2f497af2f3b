//! `jail convert`

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use indicatif::{ProgressBar, ProgressStyle};
use jail::office::{self, Cancel, Conversion, ConvertError, Converted};
use jail::{Context, Error, Policy, Request, Result, printable};
use serde_json::json;

use super::console::{print, say};

#[derive(clap::Args)]
pub struct Arguments {
    /// The files to convert, in the workspace
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// pdf, png, txt, html; docx, doc, odt, rtf; xlsx, xls, ods, csv; pptx, ppt, odp
    #[arg(long, value_name = "FORMAT")]
    to: String,
    /// A file to write or replace, or a directory to write in [default: beside the input]
    #[arg(long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// What CSV, text and HTML inputs are written in, such as gbk [default: UTF-8]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// Print a line of JSON for each input
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: Request,
}

pub fn main(arguments: &Arguments) -> Result<u8> {
    let to = match arguments.to.parse() {
        Ok(to) => to,
        Err(error) => {
            say(error);
            return Ok(1);
        }
    };
    let policy = Policy::load(&arguments.policy)?;
    let here = std::env::current_dir().cannot("find the current directory")?;
    let mut seen = HashSet::new();
    let inputs: Vec<&PathBuf> = arguments.inputs.iter().filter(|input| seen.insert(here.join(input))).collect();
    if let Some(output) = arguments.output.as_ref().filter(|output| inputs.len() > 1 && !output.is_dir()) {
        return Err(Error::new(format_args!("--output: {} is not a directory", output.display()))
            .with_fix("with several inputs, name a directory that exists, or leave --output out"));
    }
    let conversion = |input: &&PathBuf| Conversion {
        input: here.join(input),
        to,
        output: arguments.output.as_ref().map(|output| here.join(output)),
        encoding: arguments.encoding.clone(),
    };
    let conversions: Vec<Conversion> = inputs.iter().map(conversion).collect();

    let (bar, failed) = (progress_bar(inputs.len()), AtomicBool::new(false));
    office::convert_all(&policy, &conversions, &Cancel::new(), |index, result| {
        let printed =
            bar.suspend(|| print_result(inputs[index], &result, &here, arguments.json).inspect_err(|error| say(error)));
        failed.fetch_or(result.is_err() || printed.is_err(), Ordering::Relaxed);
        bar.inc(1);
    });
    bar.finish_and_clear();
    Ok(failed.into_inner().into())
}

/// It draws only where stderr is a terminal.
fn progress_bar(inputs: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("converting {wide_bar} {pos}/{len}");
    let bar = ProgressBar::new(inputs as u64).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    bar.tick();
    bar
}

fn print_result(input: &Path, result: &Result<Converted, ConvertError>, here: &Path, as_json: bool) -> Result<()> {
    let input = input.to_string_lossy();
    let shown = |path: &PathBuf| path.strip_prefix(here).unwrap_or(path).display().to_string();
    let outputs = result.as_ref().map(|converted| converted.outputs.iter().map(shown).collect::<Vec<_>>());
    match outputs {
        Ok(outputs) if as_json => print(json!({ "input": input, "outputs": outputs })),
        Err(error) if as_json => print(json!({ "input": input, "error": error })),
        Ok(outputs) => outputs.iter().try_for_each(|output| print(printable(output))),
        Err(error) => {
            say(error);
            Ok(())
        }
    }
}
