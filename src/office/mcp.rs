//! Serves `convert_document` over the Model Context Protocol.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, JsonObject, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::{RwLock, Semaphore};

use super::error::{Code, Result};
use super::{Cancel, Conversion, Format, batch, convert};
use crate::{Context, Error, Policy};

const TOOL: &str = "convert_document";
const DESCRIPTION: &str = "Converts an office file in the workspace with LibreOffice, which a shell here cannot run. \
    Text documents (docx, doc, odt, rtf, html, txt), spreadsheets (xlsx, xls, ods, csv) and slides (pptx, ppt, odp) \
    convert to the other formats of their kind, and all to pdf, html, txt and png. \
    Use txt to read a document, and png to see its pages. \
    png gives a file a page, and csv a file a sheet. Cells come out as they are displayed, so a number is \
    rounded as its format rounds it; xlsx keeps the full values. \
    Returns the paths that it wrote; a failure writes nothing.";

/// All sessions of the process share these.
static SLOTS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(batch::max_parallel()));

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ToolArguments {
    /// The file to convert: absolute, or relative to the workspace.
    input: PathBuf,
    /// The format to convert to.
    #[schemars(extend("enum" = Format::ALL.iter().map(|format| format.extension()).collect::<Vec<_>>()))]
    to: String,
    /// A file to write or replace, or a directory to write in. By default the output lies beside the input, with the new extension, and replaces nothing.
    output: Option<PathBuf>,
    /// The encoding of a csv, txt or html input that is not in UTF-8, such as gbk or windows-1252.
    encoding: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct ToolResult {
    /// The absolute paths of the files written, in the order of the pages or sheets.
    outputs: Vec<String>,
}

/// Serves one client, with a message a line, and blocks until it closes `input`. Conversions that
/// are still running a few seconds later are cancelled.
///
/// The two may be pipes, or copies of one socket. Call it on a thread with no async runtime.
pub fn serve_mcp(policy: Arc<Policy>, input: impl Into<OwnedFd>, output: impl Into<OwnedFd>) -> crate::Result<()> {
    let stream = |fd: OwnedFd| {
        rustix::io::ioctl_fionbio(&fd, false).cannot("use the MCP client's stream")?;
        Ok(tokio::fs::File::from_std(File::from(fd)))
    };
    let transport = (stream(input.into())?, stream(output.into())?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().cannot("start the MCP server")?;
    let server = McpServer::new(policy);
    let running = server.running.clone();
    let failed = |error: &dyn std::fmt::Display| Error::new(format_args!("cannot serve MCP: {error}"));
    let served = runtime.block_on(async {
        let served = match server.serve(transport).await {
            Ok(service) => service.waiting().await.map(drop).map_err(|error| failed(&error)),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(failed(&error)),
        };
        // The end of the service has cancelled each call. Each releases the lock once its jail is gone.
        drop(running.write().await);
        served
    });
    // A thread may still wait for input that never comes.
    runtime.shutdown_background();
    served
}

/// One client's session, on any transport.
pub(crate) struct McpServer {
    policy: Arc<Policy>,
    /// Each conversion of this session holds it for reading.
    running: Arc<RwLock<()>>,
}

impl McpServer {
    pub fn new(policy: Arc<Policy>) -> Self {
        Self { policy, running: Arc::default() }
    }

    async fn convert(&self, arguments: JsonObject) -> Result<ToolResult> {
        let ToolArguments { input, to, output, encoding } = serde_path_to_error::deserialize(json!(arguments))
            .map_err(|error| Code::Invalid.because(error).with_fix("give `input` and `to`, each as a string"))?;
        // Models write an empty string for what they mean to leave out.
        let output = output.filter(|output| !output.as_os_str().is_empty());
        let conversion = Conversion { input, to: to.parse()?, output, encoding: encoding.filter(|e| !e.is_empty()) };
        let slot = (SLOTS.acquire().await, self.running.clone().read_owned().await);
        let (policy, cancel) = (self.policy.clone(), Cancel::new());
        let _cancel_on_drop = cancel.on_drop();
        let converted = tokio::task::spawn_blocking(move || {
            let _slot = slot;
            convert(&policy, &conversion, &cancel)
        });
        let converted = converted.await.map_err(|error| Code::Failed.because(error))??;
        Ok(ToolResult { outputs: converted.outputs.iter().map(|path| path.display().to_string()).collect() })
    }
}

impl ServerHandler for McpServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("jail", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tool = Tool::new(TOOL, DESCRIPTION, JsonObject::new())
            .with_title("Convert a document")
            .with_input_schema::<ToolArguments>()
            .with_output_schema::<ToolResult>()
            .with_annotations(ToolAnnotations::new().read_only(false).open_world(false));
        Ok(ListToolsResult::with_all_items(vec![tool]))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if request.name != TOOL {
            return Err(ErrorData::invalid_params(format!("there is no tool `{}`, only `{TOOL}`", request.name), None));
        }
        let converted = context.ct.run_until_cancelled(self.convert(request.arguments.unwrap_or_default())).await;
        let result = match converted.unwrap_or_else(|| Err(Code::Cancelled.because("the call was cancelled"))) {
            Ok(written) => CallToolResult::structured(json!(written)),
            // Structured content would have to fit the output schema.
            Err(error) => CallToolResult::error(vec![ContentBlock::text(json!(error).to_string())]),
        };
        Ok(result.into())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::Request;

    #[tokio::test]
    async fn a_new_session_waits_while_others_have_every_slot() {
        let dir = tempfile::tempdir().unwrap();
        let policy = Policy::load(&Request { workspace: Some(dir.path().into()), ..Request::default() }).unwrap();
        let server = McpServer::new(policy.into());
        let call = || server.convert(serde_json::from_value(json!({ "input": "absent.txt", "to": "pdf" })).unwrap());

        let others = SLOTS.acquire_many(batch::max_parallel() as u32).await;
        assert!(tokio::time::timeout(Duration::from_millis(200), call()).await.is_err());
        drop(others);
        assert_eq!(call().await.err().map(|error| error.code()), Some(Code::Missing));
    }
}
