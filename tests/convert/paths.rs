//! Where an input may come from, and where an output may go.

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};

use jail::office::{self, Cancel, Code, Conversion, Format};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::office::{Office, expect};
use crate::support::{Machine, ORDINARY, Run, as_each_user, eventually, processes_with, require_root};

#[test]
fn an_input_lies_in_the_workspace_and_passes_the_policy() {
    as_each_user(|host| {
        host.file("other/a.txt", "decoy").file("work/secret/b.txt", "text").file("work/c.log", "decoy");
        host.link("work/out.txt", "other/a.txt").link("work/dir", "other").link("work/in.txt", "work/secret/b.txt");
        host.file("site.toml", "deny = ['**/*.log']\n");
        let inputs =
            ["../other/a.txt", "../other/absent.txt", "out.txt", "dir/a.txt", "secret/b.txt", "in.txt", "c.log"];
        let flags = ["--to", "pdf", "--read", "../other", "--deny", "secret", "--site", "../site.toml"];
        expect(host, &flags, &inputs.map(|input| (input, "denied")));
        assert_eq!(host.convert(&["in.txt", "--to", "pdf"]).stdout(), "in.pdf");
        assert_eq!(host.text("in.pdf").trim(), "text");
    });
}

#[test]
fn an_output_lies_in_the_workspace_and_passes_the_policy() {
    let host = Machine::new();
    host.repository("work").file("work/a.txt", "text").file("other/kept.pdf", "decoy").dir("work/docs");
    host.link("work/out.pdf", "other/kept.pdf").link("work/dir", "other").link("work/a.pdf", "other/new.pdf");
    let flags = ["--to", "pdf", "--write", "../other", "--protect", "docs"];
    expect(&host, &flags, &[("a.txt", "denied")]);
    for output in ["../other/new.pdf", "out.pdf", "dir/new.pdf", "dir", "docs", ".git/hooks/pre-commit", ".mcp.json"] {
        expect(&host, &[&flags[..], &["--output", output]].concat(), &[("a.txt", "denied")]);
    }
    expect(&host, &["--to", "pdf", "--output", "absent/a.pdf"], &[("a.txt", "missing")]);
    assert_eq!(host.sh("ls ../other; cat ../other/*").stdout(), "kept.pdf\ndecoy");
    assert_eq!(host.convert(&["a.txt", "--to", "pdf", "--output", "docs"]).stdout(), "docs/a.pdf");
}

#[test]
fn an_earlier_file_goes_only_when_it_is_named() {
    let host = Machine::new();
    host.file("work/a.txt", "text").file("work/a.pdf", "earlier").mode("work/a.pdf", 0o600).file("work/bad.docx", "?");
    host.convert(&["a.txt", "--to", "pdf"]).ends(1, &["a.pdf exists already [exists]"]);
    expect(&host, &["--to", "pdf", "--output", "."], &[("a.txt", "exists")]);
    expect(&host, &["--to", "pdf", "--output", "a.pdf"], &[("bad.docx", "corrupt")]);
    expect(&host, &["--to", "docx", "--output", "a.pdf"], &[("a.txt", "invalid")]);
    expect(&host, &["--to", "txt", "--output", "a.txt"], &[("a.txt", "invalid")]);
    assert_eq!(host.read("work/a.pdf"), "earlier");

    host.convert(&["a.txt", "--to", "pdf", "--output", "a.pdf"]).stdout();
    assert_eq!(host.text("a.pdf").trim(), "text");
    assert_eq!(host.path("work/a.pdf").metadata().unwrap().mode() & 0o777, 0o600);

    host.make(&["report", "b.docx", "2"]).file("work/b-2.png", "earlier");
    expect(&host, &["--to", "png", "--output", "b.png"], &[("b.docx", "exists")]);
    assert_eq!(host.listing(), ["a.pdf", "a.txt", "b-2.png", "b.docx", "bad.docx"]);
}

#[test]
#[ignore = "needs root"]
fn root_acts_as_the_owner_of_the_workspace() {
    require_root();
    let mut host = Machine::ordinary();
    host.file("work/a.txt", "text");
    host.user = None;
    host.file("work/roots.txt", "decoy").mode("work/roots.txt", 0o640).dir("work/roots");
    expect(&host, &["--to", "pdf"], &[("a.txt", "ok"), ("roots.txt", "denied")]);
    expect(&host, &["--to", "pdf", "--output", "roots"], &[("a.txt", "denied")]);
    let made = host.path("work/a.pdf").metadata().unwrap();
    assert_eq!((made.uid(), made.gid()), (ORDINARY, ORDINARY));
}

#[test]
fn a_link_swapped_in_for_a_directory_gives_no_input_from_outside() {
    let host = Machine::new();
    // Each is refused for a reason that tells which was read.
    host.file("work/dir/a.docx", "").file("other/a.docx", "decoy").link("work/swap", "other");
    let (policy, done) = (host.policy(), AtomicBool::new(false));
    let codes: Vec<Code> = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                renameat_with(CWD, host.path("work/dir"), CWD, host.path("work/swap"), RenameFlags::EXCHANGE).unwrap();
            }
        });
        let attempt = |_| office::convert(&policy, &Conversion::new("dir/a.docx", Format::Pdf), &Cancel::new());
        let codes = (0..1000).map(attempt).filter_map(|result| Some(result.err()?.code())).collect();
        done.store(true, Ordering::Relaxed);
        codes
    });
    assert!(codes.contains(&Code::Empty) && codes.contains(&Code::Denied));
    assert!(!codes.contains(&Code::Corrupt), "the decoy was read");
}

#[test]
fn a_link_swapped_in_during_a_conversion_takes_no_output_outside() {
    let host = Machine::new();
    host.file("work/raced.txt", "long enough to be caught\n".repeat(20_000))
        .dir("work/dir")
        .dir("other")
        .link("work/swap", "other");
    std::thread::scope(|scope| {
        let running = scope.spawn(|| host.cli(&["convert", "raced.txt", "--to", "pdf", "--output", "dir"]).ran());
        eventually("the converter starts", || !processes_with("/tmp/in/raced.txt").is_empty());
        renameat_with(CWD, host.path("work/dir"), CWD, host.path("work/swap"), RenameFlags::EXCHANGE).unwrap();
        running.join().unwrap().ends(1, &["[denied]"]);
    });
    assert!(!host.has("other/raced.pdf"));
}
