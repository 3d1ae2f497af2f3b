//! Many files at once.

use std::sync::Barrier;

use jail::office::{self, Cancel, Conversion, Format};

use crate::office::{Office, TEXT, assert_has};
use crate::support::Machine;

#[test]
fn twenty_conversions_at_once_all_succeed() {
    let host = Machine::new();
    let (policy, start) = (host.policy(), Barrier::new(20));
    let convert = |number: usize| {
        let conversion = Conversion::new(format!("{number}.txt"), Format::Pdf);
        host.file(format!("work/{number}.txt"), format!("document {number}"));
        start.wait();
        let converted = office::convert(&policy, &conversion, &Cancel::new()).unwrap();
        assert_eq!(converted.outputs, [host.path(format!("work/{number}.pdf"))]);
        assert_eq!(host.text(&format!("{number}.pdf")).trim(), format!("document {number}"));
    };
    std::thread::scope(|scope| (0..20).for_each(|number| _ = scope.spawn(move || convert(number))));
}

#[test]
fn a_batch_loses_no_result_to_a_bad_file_or_a_shared_name() {
    let host = Machine::new();
    host.make(&["report", "a.docx"]).make(&["workbook", "a.xlsx"]).file("work/bad.docx", "?");
    host.file("work/-it's $(x) 100%.txt", "odd");
    let ran = host.convert(&["--to", "pdf", "--", "bad.docx", "a.docx", "./a.docx", "a.xlsx", "-it's $(x) 100%.txt"]);
    assert_eq!(ran.ends(1, &["jail: bad.docx: the file is corrupt"]).out.lines().count(), 3);
    assert!(!ran.err.contains("converting"), "a progress bar, and no terminal");
    assert_has(&host.text("a.docx.pdf"), &[TEXT, "In the header"]);
    assert_has(&host.text("a.xlsx.pdf"), &[TEXT, "42"]);
    assert_eq!(host.text("-it's $(x) 100%.pdf").trim(), "odd");
}

#[test]
fn one_directory_takes_inputs_of_one_name_and_a_terminal_shows_the_progress() {
    let host = Machine::new();
    host.file("work/x/a.txt", "first").file("work/y/a.txt", "second").dir("work/out");
    host.convert(&["x/a.txt", "y/a.txt", "--to", "pdf", "--output", "a.pdf"]).ends(125, &["not a directory"]);
    let ran = host.sh("TERM=xterm script -qec 'jail convert x/a.txt y/a.txt --to pdf --output out' /dev/null");
    assert_has(ran.stdout(), &["converting", "0/2", "1/2"]);
    assert_eq!([host.text("out/a.txt.pdf").trim(), host.text("out/a.txt.2.pdf").trim()], ["first", "second"]);
}
