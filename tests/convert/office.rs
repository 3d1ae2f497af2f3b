//! What the tests do with documents on a scratch host. Names start at its workspace.

use std::collections::BTreeMap;
use std::process::Command;

use jail::{Policy, Request};
use serde_json::Value;

use crate::support::{Finished, Machine, Run};

/// In every document that `documents.py` writes.
pub const TEXT: &str = "Quarterly café 张三";

pub trait Office {
    /// A script of this directory. It runs as we do, since the build directory may be closed to others.
    fn python(&self, script: &str) -> Command;
    /// Calls a function of `documents.py` that writes the file it is given first.
    fn make(&self, call: &[&str]) -> &Self;
    /// Calls one that prints.
    fn inspect(&self, function: &str, name: &str) -> Finished;
    /// Has LibreOffice run the `Main` of a Basic module, in the workspace.
    fn basic(&self, code: &str);
    fn convert(&self, arguments: &[&str]) -> Finished;
    /// For each input, `ok` or the code of its error.
    fn codes(&self, arguments: &[&str]) -> BTreeMap<String, String>;
    fn bytes(&self, name: &str) -> Vec<u8>;
    /// The text of a PDF, a package, or a text file.
    fn text(&self, name: &str) -> String;
    fn listing(&self) -> Vec<String>;
    fn policy(&self) -> Policy;
}

impl Office for Machine {
    fn python(&self, script: &str) -> Command {
        let root = env!("CARGO_MANIFEST_DIR");
        let mut command = Command::new(format!("{root}/target/venv/bin/python"));
        command.arg(format!("{root}/tests/convert/{script}")).current_dir(self.path("work"));
        command.env("HOME", self.path("home"));
        command
    }

    fn make(&self, call: &[&str]) -> &Self {
        self.python("documents.py").args(call).ran().stdout();
        self.own(&self.path("work").join(call[1]));
        self
    }

    fn inspect(&self, function: &str, name: &str) -> Finished {
        self.python("documents.py").args([function, name]).ran()
    }

    fn basic(&self, code: &str) {
        let start = r#"<s:module xmlns:s="http://openoffice.org/2000/script" s:name="Module1" s:language="StarBasic">"#;
        let module = format!("{start}{code}\nSub Once\nMain\nStarDesktop.terminate()\nEnd Sub\n</s:module>");
        let script = r#"soffice --headless --terminate_after_init
            printf %s "$MODULE" > ~/.config/libreoffice/4/user/basic/Standard/Module1.xba
            soffice --headless macro:///Standard.Module1.Once"#;
        self.jail(&["--profile", "office", "--timeout", "1m", "--env", "MODULE"])
            .env("MODULE", module)
            .sh(script)
            .stdout();
    }

    fn convert(&self, arguments: &[&str]) -> Finished {
        self.cli(&["convert"]).args(arguments).ran()
    }

    fn codes(&self, arguments: &[&str]) -> BTreeMap<String, String> {
        let ran = self.convert(&[arguments, &["--json"]].concat());
        let lines = ran.out.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let codes: BTreeMap<String, String> = lines
            .inspect(|line| eprintln!("{line}"))
            .map(|line| (line["input"].as_str().unwrap().into(), line["error"]["code"].as_str().unwrap_or("ok").into()))
            .collect();
        ran.ends(codes.values().any(|code| code != "ok").into(), &[]);
        codes
    }

    fn bytes(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path("work").join(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    fn text(&self, name: &str) -> String {
        match name.rsplit('.').next().unwrap() {
            "pdf" => self.command("pdftotext").args(["-layout", &format!("./{name}"), "-"]).ran().stdout().to_owned(),
            "docx" | "xlsx" | "pptx" | "odt" | "ods" | "odp" => self.inspect("words", name).stdout().to_owned(),
            _ => String::from_utf8(self.bytes(name)).unwrap(),
        }
    }

    fn listing(&self) -> Vec<String> {
        let entries = self.path("work").read_dir().unwrap();
        let mut names: Vec<String> = entries.map(|entry| entry.unwrap().file_name().display().to_string()).collect();
        names.sort();
        names
    }

    fn policy(&self) -> Policy {
        Policy::load(&Request { workspace: Some(self.path("work")), ..Request::default() }).unwrap()
    }
}

/// Converts all the inputs in one batch, and compares the outcome of each.
#[track_caller]
pub fn expect(host: &Machine, flags: &[&str], outcomes: &[(&str, &str)]) {
    let inputs: Vec<&str> = outcomes.iter().map(|(input, _)| *input).collect();
    let expected = outcomes.iter().map(|(input, code)| ((*input).to_owned(), (*code).to_owned())).collect();
    assert_eq!(host.codes(&[&inputs, flags].concat()), expected);
}

#[track_caller]
pub fn assert_has(text: &str, wanted: &[&str]) {
    let squeezed = text.split_whitespace().collect::<Vec<_>>().join(" ");
    wanted.iter().for_each(|wanted| assert!(squeezed.contains(wanted), "no `{wanted}` in: {text}"));
}
