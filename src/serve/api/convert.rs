//! Converts a document. One worker reads it and another writes the results, so the paths are held
//! as for any file operation, and the converter gets only bytes.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::files::{ask, in_full};
use crate::office::{self, Cancel, Conversion, ConvertError, Format};
use crate::serve::call::Call;
use crate::serve::failure::{Answer, Code, Failure};
use crate::serve::http::route::Json;
use crate::serve::tenant::Role;
use crate::serve::worker::{Entry, Operation, Session};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Convert {
    path: String,
    /// An extension, such as `pdf`, `docx`, `png` or `csv`.
    #[schemars(example = &"pdf")]
    format: String,
    /// The output's path; by default the input's, with the new extension. Several pages or sheets
    /// each get their label before the extension.
    to: Option<String>,
    /// What a CSV, text or HTML input is written in, such as `gbk`, if not in UTF-8.
    encoding: Option<String>,
    #[serde(default)]
    overwrite: bool,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Converted {
    /// In the order of the pages or sheets.
    outputs: Vec<Entry>,
}

pub(super) async fn convert(call: Call, Json(asked): Json<Convert>) -> Answer<Json<Converted>> {
    let format: Format = asked.format.parse().map_err(|error| Code::BadRequest.because(describe(&error)))?;
    let input = call.path(Role::Source, &asked.path)?;
    let to = asked.to.unwrap_or_else(|| input.with_extension(format.extension()).to_string_lossy().into_owned());
    let output = call.path(Role::Target, in_full(&to)?)?;
    office::check_output(&input, &output, format).map_err(failure)?;
    let conversion = Conversion { encoding: asked.encoding, ..Conversion::new(input, format) };
    let session = call.in_time(async {
        let bytes = fetch(&call, &asked.path).await?;
        let results = make(&call, conversion, bytes, &output).await?;
        call.limit_output(results.iter().map(|(_, bytes)| bytes.len() as u64).sum())?;
        store(&call, &output, results, asked.overwrite).await
    });
    Ok(Json(Converted { outputs: session.await?.commit().await? }))
}

async fn fetch(call: &Call, path: &str) -> Answer<Vec<u8>> {
    let (mut session, size) = ask(call, path, Operation::Download).await?;
    call.limit_request(size)?;
    let mut bytes = Vec::new();
    while let Some(more) = session.read().await? {
        bytes.extend(more);
    }
    Ok(bytes)
}

async fn make(call: &Call, conversion: Conversion, bytes: Vec<u8>, output: &Path) -> Answer<Vec<(OsString, Vec<u8>)>> {
    let (policy, name, cancel) = (call.jail()?, output.file_name().unwrap_or_default().to_owned(), Cancel::new());
    let _awaited = cancel.on_drop();
    let work = move || office::convert_bytes(&policy, &conversion, bytes, &name, &cancel);
    call.shared.threads.run(work).await?.map_err(failure)
}

/// Sends the results to a worker, which has put none of them in place yet.
async fn store(call: &Call, output: &Path, results: Vec<(OsString, Vec<u8>)>, overwrite: bool) -> Answer<Session> {
    let paths: Vec<PathBuf> = results.iter().map(|(name, _)| output.with_file_name(name)).collect();
    let mut session = Session::open(call, Role::Target, output.into(), Operation::Upload { paths, overwrite }).await?;
    session.reply::<()>().await?;
    for (index, (_, bytes)) in results.iter().enumerate() {
        if index > 0 {
            session.next_file().await?;
        }
        for piece in bytes.chunks(1 << 20) {
            session.write(piece).await?;
        }
    }
    Ok(session)
}

fn failure(error: ConvertError) -> Failure {
    let code = match error.code() {
        office::Code::Invalid => Code::BadRequest,
        office::Code::TimedOut => Code::Timeout,
        office::Code::Unavailable => Code::Unavailable,
        _ => Code::ConversionFailed,
    };
    code.because(describe(&error))
}

fn describe(error: &ConvertError) -> String {
    let fix = error.fix().map(|fix| format!("; {fix}")).unwrap_or_default();
    format!("{}: {}{fix}", error.code().name(), error.cause())
}
