//! Each format, written and read again.

use crate::office::{Office, TEXT, assert_has, expect};
use crate::support::{Machine, as_each_user};

/// Takes `a.FIRST` through each format in turn and then to PDF, so that each is written and read.
fn convert_through(host: &Machine, formats: &[&str], wanted: &[&str]) {
    for pair in [formats, &["pdf"]].concat().windows(2) {
        let (input, output) = (format!("a.{}", pair[0]), format!("a.{}", pair[1]));
        assert_eq!(host.convert(&[&input, "--to", pair[1], "--output", &output]).stdout(), output);
        // The old formats are read by the next step.
        if !["doc", "xls", "ppt", "rtf"].contains(&pair[1]) {
            assert_has(&host.text(&output), wanted);
        }
    }
}

#[test]
fn a_text_document_keeps_its_text_and_picture_through_every_format() {
    let host = Machine::new();
    host.make(&["report", "a.docx"]);
    convert_through(&host, &["docx", "doc", "rtf", "odt", "html", "docx"], &["Quarterly", "café", "张三"]);
    assert_has(&host.text("a.pdf"), &[TEXT]);
    assert_has(host.sh("pdfimages -list a.pdf").stdout(), &["image 40 40"]);
}

#[test]
fn a_workbook_keeps_its_cells_through_every_format() {
    let host = Machine::new();
    host.make(&["workbook", "a.xlsx"]);
    convert_through(&host, &["xlsx", "xls", "ods", "xlsx", "docx"], &["Quarterly", "张三", "007", "42"]);
    host.convert(&["a.ods", "--to", "html"]).stdout();
    assert_has(&host.text("a.html"), &["张三", ">42<", "src=\"data:image/png;base64,"]);
}

#[test]
fn slides_keep_their_text_through_every_format() {
    let host = Machine::new();
    host.make(&["slides", "a.pptx"]);
    host.convert(&["a.pptx", "--to", "txt"]).stdout();
    assert_eq!(
        host.text("a.txt"),
        format!("# Slide 1\n{TEXT}\nR&D  <first>\nsecond\nSay this\n\n# Slide 2\nleft\tright\n")
    );
    host.convert(&["a.pptx", "--to", "html"]).stdout();
    assert_has(&host.text("a.html"), &["张三", "second", "right"]);
    convert_through(&host, &["pptx", "ppt", "odp", "pptx"], &[TEXT, "second", "right"]);
}

#[test]
fn plain_text_has_what_lies_beside_the_body() {
    let host = Machine::new();
    let rtf = r"{\rtf1{\header In the header\par}Body{\super\chftn{\footnote\chftn In a footnote}} goes on\par
        {\shp{\*\shpinst\shpleft0\shptop900\shpright4000\shpbottom2000{\sp{\sn shapeType}{\sv 202}}{\shptxt In a box\par}}}\par}";
    host.file("work/a.rtf", rtf).convert(&["a.rtf", "--to", "txt"]).stdout();
    assert_has(&host.text("a.txt"), &["Body1 goes on", "In the header", "1 In a footnote", "In a box"]);
}

#[test]
fn plain_text_has_a_header_once_and_each_of_two_equal_boxes() {
    let host = Machine::new();
    let shape = r"{\shp{\*\shpinst\shpright4000\shpbottom2000{\sp{\sn shapeType}{\sv 202}}{\shptxt Approved\par}}}";
    let section = format!(r"\sectd{{\header In the header\par}}Body{shape}\par");
    host.file("work/a.rtf", format!(r"{{\rtf1{section}\sect{section}}}")).convert(&["a.rtf", "--to", "txt"]).stdout();
    assert_eq!(["In the header", "Approved"].map(|words| host.text("a.txt").matches(words).count()), [1, 2]);
}

#[test]
fn text_and_html_are_read_in_their_encoding() {
    let host = Machine::new();
    let page = format!("<html><meta charset=\"gbk\"><p>{TEXT}</p>");
    host.file("work/declared.html", encoding_rs::GBK.encode(&page).0).file("work/bare.html", format!("<p>{TEXT}"));
    host.file("work/markup.txt", format!("<html><b>{TEXT}</b>\r\nnext"));
    host.convert(&["declared.html", "bare.html", "markup.txt", "--to", "pdf"]).stdout();
    assert_eq!([host.text("declared.pdf").trim(), host.text("bare.pdf").trim()], [TEXT, TEXT]);
    assert_eq!(host.text("markup.pdf").trim(), format!("<html><b>{TEXT}</b>\nnext"));
}

#[test]
fn each_page_becomes_a_picture() {
    as_each_user(|host| {
        host.make(&["report", "a.docx", "2"]);
        assert_eq!(host.convert(&["a.docx", "--to", "png"]).stdout(), "a-1.png\na-2.png");
        let [first, second] = ["a-1.png", "a-2.png"].map(|page| host.inspect("ink", page).stdout().to_owned());
        assert!(first.contains('1') && second.contains('1') && first != second);
    });
}

#[test]
fn every_sheet_is_kept_in_its_order() {
    let host = Machine::new();
    host.make(&["workbook", "a.xlsx", "销售 #1 50%", "Empty", "Hidden", "..", "a|b", "a<b"]);
    let names = ["First", "销售 #1 50%", "Empty", "Hidden", "..", "a_b", "a_b_"].map(|sheet| format!("a-{sheet}.csv"));
    assert_eq!(host.convert(&["a.xlsx", "--to", "csv"]).stdout(), names.join("\n"));
    let first = format!("{TEXT},007,6,7,42");
    let expected = [&first, "销售 #1 50%,43", "", "Hidden,43", "..,43", "a|b,43", "a<b,43"];
    assert_eq!(names.map(|name| host.text(&name).lines().next().unwrap().to_owned()), expected);

    host.convert(&["a.xlsx", "--to", "txt"]).stdout();
    assert!(host.text("a.txt").starts_with(&format!("# First\n{TEXT}\t007\t6\t7\t42\n")));
    assert_has(&host.text("a.txt"), &["# Hidden Hidden 43"]);
}

#[test]
fn formulas_are_calculated_unless_excel_has_done_it() {
    let host = Machine::new();
    host.make(&["workbook_with_zeros", "script.xlsx"]).make(&["workbook_from_excel", "excel.xlsx"]);
    host.convert(&["script.xlsx", "excel.xlsx", "--to", "csv"]).stdout();
    assert_eq!([host.text("script.csv"), host.text("excel.csv")], ["6,7,42\n", "42,R&D,43\n"]);
}

#[test]
fn a_function_that_libreoffice_lacks_fails_where_it_would_spoil_a_cell() {
    let host = Machine::new();
    let (known, lacked) = (r#"=_xlfn.CONCAT("4","2")"#, r#"=_xlfn.STOCKHISTORY("X",1)"#);
    for (name, stored, formula) in [
        ("known.xlsx", "", known),
        ("script.xlsx", "", lacked),
        ("stored.xlsx", "42", known),
        ("excel.xlsx", "42", lacked),
        ("broken.xlsx", "#NAME?", lacked),
    ] {
        host.make(&["workbook_with_formulas", name, stored, formula]);
    }
    expect(&host, &["--to", "csv"], &[("known.xlsx", "ok"), ("script.xlsx", "unsupported"), ("excel.xlsx", "ok")]);
    expect(&host, &["--to", "pdf"], &[("known.xlsx", "ok"), ("script.xlsx", "unsupported")]);
    expect(&host, &["--to", "ods"], &[("stored.xlsx", "ok"), ("excel.xlsx", "unsupported"), ("broken.xlsx", "ok")]);
    assert!(!host.has("work/script.csv") && !host.has("work/script.pdf") && !host.has("work/excel.ods"));
}

#[test]
fn a_missing_font_gives_chinese_shapes_unless_the_text_is_japanese() {
    let host = Machine::new();
    host.make(&["han", "sc.docx", "Noto Sans CJK SC"]).make(&["han", "jp.docx", "Noto Sans CJK JP"]);
    host.make(&["han", "chinese.docx", "Microsoft YaHei"]).make(&["han", "japanese.docx", "Meiryo", "ja-JP"]);
    host.convert(&["sc.docx", "jp.docx", "chinese.docx", "japanese.docx", "--to", "png"]).stdout();
    let [sc, jp, chinese, japanese] =
        ["sc", "jp", "chinese", "japanese"].map(|name| host.inspect("ink", &format!("{name}.png")).out);
    let apart = |one: &str, other: &str| one.bytes().zip(other.bytes()).filter(|(a, b)| a != b).count();
    let near = apart(&sc, &jp) / 4;
    assert!(near > 100, "the reference shapes do not differ");
    assert!(apart(&chinese, &sc) < near, "{} of {near}", apart(&chinese, &sc));
    assert!(apart(&japanese, &jp) < near, "{} of {near}", apart(&japanese, &jp));
}
