//! Converts a document. One worker reads it and another writes the results, so the paths are held
//! as for any file operation, and the converter gets only bytes.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::files::{require_file_name, start_worker};
use crate::office::{self, Cancel, Conversion, ConvertError, Format};
use crate::serve::call::ApiCall;
use crate::serve::failure::{ApiResult, Code, Failure};
use crate::serve::http::route::Json;
use crate::serve::tenant::PathRole;
use crate::serve::worker::{FileInfo, FileOperation, WorkerClient};

/// The name and the content of each output.
type NamedFiles = Vec<(OsString, Vec<u8>)>;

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
#[schemars(rename = "Converted")]
pub(super) struct ConvertedFiles {
    /// In the order of the pages or sheets.
    outputs: Vec<FileInfo>,
}

pub(super) async fn convert(call: ApiCall, Json(asked): Json<Convert>) -> ApiResult<Json<ConvertedFiles>> {
    let format: Format = asked.format.parse().map_err(|error| Code::BadRequest.because(describe(&error)))?;
    let input = call.path(PathRole::Source, &asked.path)?;
    let to = asked.to.unwrap_or_else(|| input.with_extension(format.extension()).to_string_lossy().into_owned());
    let output = call.path(PathRole::Target, require_file_name(&to)?)?;
    office::check_output(&input, &output, format).map_err(failure)?;
    let conversion = Conversion { encoding: asked.encoding, ..Conversion::new(input, format) };
    let worker = call.with_deadline(async {
        let bytes = fetch(&call, &asked.path).await?;
        let results = make(&call, conversion, bytes, &output).await?;
        call.limit_output(results.iter().map(|(_, bytes)| bytes.len() as u64).sum())?;
        store(&call, &output, results, asked.overwrite).await
    });
    Ok(Json(ConvertedFiles { outputs: worker.await?.commit().await? }))
}

async fn fetch(call: &ApiCall, path: &str) -> ApiResult<Vec<u8>> {
    let (mut worker, size) = start_worker(call, path, FileOperation::Download).await?;
    call.limit_request(size)?;
    let mut bytes = Vec::new();
    while let Some(more) = worker.read().await? {
        bytes.extend(more);
    }
    Ok(bytes)
}

async fn make(call: &ApiCall, conversion: Conversion, bytes: Vec<u8>, output: &Path) -> ApiResult<NamedFiles> {
    let (policy, name, cancel) = (call.jail()?, output.file_name().unwrap_or_default().to_owned(), Cancel::new());
    let _cancel_on_drop = cancel.on_drop();
    let work = move || office::convert_bytes(&policy, &conversion, bytes, &name, &cancel);
    call.state.threads.run(work).await?.map_err(failure)
}

/// Sends the results to a worker, which has put none of them in place yet.
async fn store(call: &ApiCall, output: &Path, results: NamedFiles, overwrite: bool) -> ApiResult<WorkerClient> {
    let paths: Vec<PathBuf> = results.iter().map(|(name, _)| output.with_file_name(name)).collect();
    let upload = FileOperation::Upload { paths, overwrite };
    let mut worker = WorkerClient::open(call, PathRole::Target, output.into(), upload).await?;
    worker.reply::<()>().await?;
    for (index, (_, bytes)) in results.iter().enumerate() {
        if index > 0 {
            worker.next_file().await?;
        }
        for piece in bytes.chunks(1 << 20) {
            worker.write(piece).await?;
        }
    }
    Ok(worker)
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
