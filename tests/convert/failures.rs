//! Each way to fail has its own code, and leaves nothing.

use std::hash::{DefaultHasher, Hash, Hasher};

use jail::office::{self, Cancel, Code, Conversion, Format};

use crate::office::{Office, expect};
use crate::support::{Machine, Run, eventually, processes_with};

fn random_bytes(length: usize) -> Vec<u8> {
    let byte = |index: usize| {
        let mut hasher = DefaultHasher::new();
        index.hash(&mut hasher);
        hasher.finish() as u8
    };
    (0..length).map(byte).collect()
}

#[test]
fn a_bad_input_is_named_for_what_it_is() {
    let host = Machine::new();
    host.make(&["report", "good.docx"]).make(&["workbook", "book.xlsx"]).make(&["encrypt", "locked.docx", "good.docx"]);
    host.make(&["halve_part", "sheet.xlsx", "book.xlsx", "xl/worksheets/sheet1.xml"]);
    host.make(&["halve_part", "styles.docx", "good.docx", "_rels/.rels"]);
    let mut good = host.bytes("good.docx");
    host.file("work/half.docx", &good[..good.len() / 2]).file("work/random.docx", random_bytes(9000));
    let middle = good.len() / 2;
    good[middle] ^= 1;
    host.file("work/flipped.docx", good).file("work/empty.docx", "").file("work/words.docx", "only text");
    host.file("work/half.rtf", r"{\rtf1{\b bold}")
        .file("work/random.txt", random_bytes(9000))
        .file("work/blank.csv", "\n");
    host.file("work/photo.jpg", random_bytes(9000)).file("work/half.fodt", "<office:document><a>").dir("work/dir.docx");
    host.sh("mkfifo pipe.docx").stdout();
    let before = host.listing();
    let outcomes = [
        ("absent.docx", "missing"),
        ("empty.docx", "empty"),
        ("blank.csv", "empty"),
        ("random.docx", "corrupt"),
        ("words.docx", "corrupt"),
        ("half.docx", "corrupt"),
        ("half.rtf", "corrupt"),
        ("half.fodt", "corrupt"),
        ("flipped.docx", "corrupt"),
        ("sheet.xlsx", "corrupt"),
        ("styles.docx", "corrupt"),
        ("locked.docx", "passwordProtected"),
        ("random.txt", "encoding"),
        ("photo.jpg", "unsupported"),
        ("dir.docx", "unsupported"),
        ("pipe.docx", "unsupported"),
    ];
    expect(&host, &["--to", "pdf"], &outcomes);
    host.convert(&["half.docx", "--to", "pdf"]).ends(1, &["half.docx: the file is corrupt: it is cut short"]);
    host.convert(&["good.docx", "--to", "mp3"]).ends(1, &["`mp3`", "[unsupported]", "pdf, png"]);
    host.convert(&["good.docx", "--to", "xlsx"]).ends(1, &["a text document to xlsx [unsupported]", "docx, doc"]);
    assert_eq!(host.listing(), before);
}

#[test]
fn text_and_html_have_one_largest_size() {
    let host = Machine::new();
    let page = |length: usize| format!("<html><p>text{}", " ".repeat(length));
    host.file("work/small.html", page(1)).file("work/a.html", page(64 << 20)).sh("ln a.html b.xls; ln a.html c.txt");
    let outcomes = [("small.html", "ok"), ("a.html", "tooLarge"), ("b.xls", "tooLarge"), ("c.txt", "tooLarge")];
    expect(&host, &["--to", "pdf"], &outcomes);
}

/// Has LibreOffice save each `locked.*` with a password, and each `open.*` without.
const SAVE: &str = r#"
Sub Save(kind, extension, filter)
  Dim options(1) As New com.sun.star.beans.PropertyValue
  options(0).Name = "Hidden" : options(0).Value = True
  document = StarDesktop.loadComponentFromURL("private:factory/" + kind, "_blank", 0, options())
  options(0).Name = "FilterName" : options(0).Value = filter
  document.storeToURL("file://" + Environ("PWD") + "/open." + extension, options())
  options(1).Name = "Password" : options(1).Value = "decoy"
  document.storeToURL("file://" + Environ("PWD") + "/locked." + extension, options())
End Sub
Sub Main
  Save("swriter", "odt", "writer8") : Save("swriter", "doc", "MS Word 97") : Save("scalc", "xls", "MS Excel 97")
End Sub"#;

#[test]
fn old_formats_and_opendocument_are_told_locked_or_damaged() {
    let host = Machine::new();
    host.basic(SAVE);
    let whole = host.bytes("open.doc");
    host.file("work/half.doc", &whole[..whole.len() / 2]);
    let locked = ["locked.odt", "locked.doc", "locked.xls"].map(|name| (name, "passwordProtected"));
    expect(&host, &["--to", "pdf"], &[&locked[..], &[("half.doc", "corrupt"), ("open.doc", "ok")]].concat());

    // With no route to xlsx, each of these is only examined: none may make that panic or hang.
    let policy = host.policy();
    let damage = (0..whole.len()).step_by(4).filter(|at| *at < 1024 || *at > whole.len() - 1024);
    let mut corrupt = 0;
    for (at, byte) in damage.zip(random_bytes(512)) {
        let mut bytes = whole.clone();
        bytes[at..at + 4].copy_from_slice(&if byte < 128 { [byte % 24, 0, 0, 0] } else { [byte; 4] });
        host.file("work/damaged.doc", bytes);
        let error = office::convert(&policy, &Conversion::new("damaged.doc", Format::Odp), &Cancel::new()).unwrap_err();
        corrupt += usize::from(error.code() == Code::Corrupt);
    }
    assert!(corrupt > 10);
}

#[test]
fn the_limits_of_flags_and_site_files_end_a_conversion() {
    let host = Machine::new();
    host.make(&["slow_workbook", "endless.xlsx"]).file("site.toml", "[limits]\nmemory = '24MiB'\n");
    host.convert(&["endless.xlsx", "--to", "pdf", "--timeout", "1s"]).ends(1, &["after 1s [timedOut]", "--timeout"]);
    host.convert(&["endless.xlsx", "--to", "pdf", "--site", "../site.toml"]).ends(1, &["24MiB", "[outOfMemory]"]);
    assert_eq!(host.listing(), ["endless.xlsx"]);
    assert!(processes_with("/tmp/in/endless.xlsx").is_empty());
}

#[test]
fn cancelling_ends_the_converter() {
    let host = Machine::new();
    host.make(&["slow_workbook", "cancelled.xlsx"]);
    let (policy, cancel) = (host.policy(), Cancel::new());
    let error = std::thread::scope(|scope| {
        let running =
            scope.spawn(|| office::convert(&policy, &Conversion::new("cancelled.xlsx", Format::Pdf), &cancel));
        eventually("LibreOffice starts", || !processes_with("/tmp/in/cancelled.xlsx").is_empty());
        cancel.cancel();
        running.join().unwrap().unwrap_err()
    });
    assert_eq!(error.code(), Code::Cancelled);
    assert!(processes_with("/tmp/in/cancelled.xlsx").is_empty());
    assert_eq!(host.listing(), ["cancelled.xlsx"]);
}

#[test]
fn what_is_not_installed_is_named() {
    let host = Machine::new();
    assert!(office::examine().iter().all(|finding| finding.health == jail::Health::Ok));
    let without = |arguments: &[&str]| {
        let mut command = host.command("bwrap");
        command.args([
            "--dev-bind",
            "/",
            "/",
            "--tmpfs",
            "/usr/lib/libreoffice",
            "--tmpfs",
            "/usr/share/fonts",
            "jail",
        ]);
        command.args(arguments).ran()
    };
    let report = without(&["doctor", "--json"]).json();
    for (check, package) in [("libreoffice", "libreoffice-writer-nogui"), ("fonts", "fonts-noto-cjk")] {
        let finding = report["findings"].as_array().unwrap().iter().find(|found| found["check"] == check).unwrap();
        assert_eq!(finding["health"], "limited");
        assert!(finding["fix"].as_str().unwrap().contains(package));
    }
    host.file("work/a.txt", "text");
    without(&["convert", "a.txt", "--to", "pdf"]).ends(1, &["LibreOffice is not installed [unavailable]"]);
}
