//! What a document can reach while it is converted.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::office::{Office, TEXT, assert_has};
use crate::support::{Background, Machine, as_each_user, eventually, processes_with, require_root};

/// Serves `picture` on loopback. Returns its address, and the count of connections.
fn serve(picture: Vec<u8>) -> (String, Arc<AtomicUsize>) {
    let (listener, visits) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicUsize::new(0)));
    let (address, counter) = (format!("http://{}/decoy.png", listener.local_addr().unwrap()), visits.clone());
    std::thread::spawn(move || {
        for mut visitor in listener.incoming().flatten() {
            counter.fetch_add(1, Ordering::SeqCst);
            let _ = visitor.read(&mut [0; 4096]);
            let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", picture.len());
            let _ = visitor.write_all(&[head.as_bytes(), &picture].concat());
        }
    });
    (address, visits)
}

#[test]
fn a_link_to_a_decoy_or_a_server_gets_nothing() {
    let host = Machine::new();
    host.make(&["red_square", "../home/decoy.png"]).make(&["red_square", "beside.png"]);
    let (server, visits) = serve(host.bytes("beside.png"));
    let [outside, beside] = ["home/decoy.png", "work/beside.png"].map(|path| format!("file://{}", host.at(path)));
    host.make(&["linking", "outside.docx", &outside]).make(&["linking", "beside.docx", &beside]);
    host.make(&["linking", "server.docx", &server]);
    let names = ["outside", "beside", "server"];
    let shows_decoy = |pdf: String| {
        assert_has(&host.text(&pdf), &[TEXT]);
        let pictures = host.sh(&format!("pdfimages -list {pdf}")).stdout().to_owned();
        pictures.lines().any(|line| line.split_whitespace().skip(3).take(2).eq(["40", "40"]))
    };

    host.convert(&["outside.docx", "beside.docx", "server.docx", "--to", "pdf", "--read", "../home/decoy.png"])
        .stdout();
    assert_eq!(names.map(|name| shows_decoy(format!("{name}.pdf"))), [false; 3]);
    assert_eq!(visits.load(Ordering::SeqCst), 0);

    host.sh("soffice --headless --convert-to pdf --outdir bare *.docx").stdout();
    assert_eq!(names.map(|name| shows_decoy(format!("bare/{name}.pdf"))), [true; 3]);
    assert!(visits.load(Ordering::SeqCst) > 0);
}

/// Whatever the settings of LibreOffice, and even if a document takes it over.
#[test]
#[ignore = "needs root"]
fn the_converter_sees_its_input_and_nothing_of_the_callers() {
    require_root();
    as_each_user(|host| {
        let decoys =
            ["work/other.txt", "work/.venv/pyvenv.cfg", "venv/pyvenv.cfg", "home/.fonts/a", "skills/a", "granted/a"];
        decoys.iter().for_each(|decoy| _ = host.file(decoy, "decoy"));
        host.file("home/.gitconfig", "[user]\nname = decoy\n").make(&["slow_workbook", "watched.xlsx"]);
        host.file("home/.config/jail/site.toml", format!("baseline = ['{}']\n", host.at("skills")));
        let mut command = host.cli(&["convert", "watched.xlsx", "--to", "pdf", "--read", "../granted"]);
        command.args(["--deny", "/usr/share/doc", "--env", "TOKEN=decoy"]).env("VIRTUAL_ENV", host.path("venv"));
        let running = Background::start(&mut command);
        eventually("LibreOffice starts", || !processes_with("/tmp/in/watched.xlsx").is_empty());

        let process = format!("/proc/{}", processes_with("/tmp/in/watched.xlsx")[0]);
        let inside = |path: &str| std::fs::read(format!("{process}/root{path}")).unwrap_or_default();
        assert_eq!(inside("/tmp/in/watched.xlsx"), host.bytes("watched.xlsx"));
        for decoy in decoys.iter().chain(&["home/.gitconfig"]) {
            assert_eq!(inside(&host.at(decoy)), b"", "{decoy}");
        }
        let denied = "/usr/share/doc/libreoffice-common/copyright";
        assert!(Path::new(denied).exists() && inside(denied).is_empty());
        let about = |what: &str| std::fs::read_to_string(format!("{process}/{what}")).unwrap();
        assert!(!about("environ").contains("decoy"));
        let network = |process: &str| std::fs::read_link(format!("{process}/ns/net")).unwrap();
        assert_ne!(network(&process), network("/proc/self"));

        drop(running);
        eventually("LibreOffice ends with its caller", || processes_with("/tmp/in/watched.xlsx").is_empty());
        assert_eq!(host.listing(), [".venv", "other.txt", "watched.xlsx"]);
    });
}

/// Its one cell calls a macro.
const WITH_MACRO: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<office:document xmlns:office="urn:oasis:names:tc:opendocument:xmlns:office:1.0"
 xmlns:text="urn:oasis:names:tc:opendocument:xmlns:text:1.0" xmlns:script="urn:oasis:names:tc:opendocument:xmlns:script:1.0"
 xmlns:ooo="http://openoffice.org/2004/office" xmlns:table="urn:oasis:names:tc:opendocument:xmlns:table:1.0"
 xmlns:of="urn:oasis:names:tc:opendocument:xmlns:of:1.2"
 office:version="1.2" office:mimetype="application/vnd.oasis.opendocument.spreadsheet">
<office:scripts><office:script script:language="ooo:Basic"><ooo:libraries><ooo:library-embedded ooo:name="Standard">
<ooo:module ooo:name="Module1"><ooo:source-code>Function Probe()
Probe = "the macro " &amp; "ran"
End Function</ooo:source-code></ooo:module></ooo:library-embedded></ooo:libraries></office:script></office:scripts>
<office:body><office:spreadsheet><table:table table:name="a"><table:table-row>
<table:table-cell table:formula="of:=IFERROR(PROBE();&quot;untouched&quot;)"/>
</table:table-row></table:table></office:spreadsheet></office:body></office:document>"#;

const OPEN_WITH_MACROS: &str = r#"Sub Main
  Dim options(1) As New com.sun.star.beans.PropertyValue
  options(0).Name = "Hidden" : options(0).Value = True
  options(1).Name = "MacroExecutionMode" : options(1).Value = com.sun.star.document.MacroExecMode.ALWAYS_EXECUTE_NO_WARN
  document = StarDesktop.loadComponentFromURL("file://" + Environ("PWD") + "/a.fods", "_blank", 0, options())
  options(1).Name = "FilterName" : options(1).Value = "Text - txt - csv (StarCalc)"
  document.storeToURL("file://" + Environ("PWD") + "/allowed.csv", options())
End Sub"#;

const TRUSTING: &str = r#"<oor:items xmlns:oor="http://openoffice.org/2001/registry">
<item oor:path="/org.openoffice.Office.Common/Security/Scripting"><prop oor:name="MacroSecurityLevel"><value>0</value></prop></item>
</oor:items>"#;

#[test]
fn a_macro_does_not_run_even_for_a_user_who_lets_them_all() {
    let host = Machine::new();
    host.file("work/a.fods", WITH_MACRO).file("home/.config/libreoffice/4/user/registrymodifications.xcu", TRUSTING);
    host.convert(&["a.fods", "--to", "csv"]).stdout();
    assert_eq!(host.text("a.csv").trim(), "untouched");

    host.basic(OPEN_WITH_MACROS);
    assert_eq!(host.text("allowed.csv").trim(), "the macro ran");
}
