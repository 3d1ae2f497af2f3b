//! CSV files as people save them.

use serde_json::json;

use crate::office::{Office, assert_has, expect};
use crate::support::Machine;

const PEOPLE: &str = "name,place,id,amount\n张三,café,007,12.5\n";

#[test]
fn the_same_cells_come_of_every_spelling() {
    let host = Machine::new();
    let utf16: Vec<u8> =
        format!("\u{feff}{}", PEOPLE.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    host.file("work/plain.csv", PEOPLE).file("work/semicolon.csv", PEOPLE.replace(',', ";"));
    host.file("work/marked.csv", format!("\u{feff}{}", PEOPLE.replace('\n', "\r\n"))).file("work/wide.csv", utf16);
    host.file("work/gbk.csv", encoding_rs::GBK.encode(PEOPLE).0);

    host.convert(&["gbk.csv", "--to", "xlsx"]).ends(1, &["not text in UTF-8", "[encoding]", "--encoding"]);
    host.convert(&["gbk.csv", "--to", "xlsx", "--encoding", "klingon"]).ends(1, &["no encoding `klingon`"]);
    host.convert(&["gbk.csv", "--to", "xlsx", "--encoding", "GBK"]).stdout();
    host.convert(&["plain.csv", "semicolon.csv", "marked.csv", "wide.csv", "--to", "xlsx"]).stdout();
    for name in ["plain", "semicolon", "marked", "wide", "gbk"] {
        let cells = host.inspect("cells", &format!("{name}.xlsx")).json();
        assert_eq!(cells, json!([["name", "place", "id", "amount"], ["张三", "café", "007", 12.5]]), "{name}");
    }
}

#[test]
fn a_field_is_a_number_or_its_very_text_and_never_a_formula() {
    let host = Machine::new();
    let texts = [
        "=1+1",
        "+1+1",
        "-1+1",
        "@SUM(A1)",
        "'quoted",
        "1/2",
        "2024-01-02",
        "1e5",
        "TRUE",
        "50%",
        "-0",
        "12345678901234567890",
        "  two  spaces ",
        "a\tb",
        "<&>",
        "_x0041_",
    ];
    let table = format!("{}\n\n-3,1.50,123456789012345,\"say \"\"hi\"\",\nthen go\"\n", texts.join(","));
    host.file("work/a.csv", &table).convert(&["a.csv", "--to", "xlsx"]).stdout();
    let cells = host.inspect("cells", "a.xlsx").json();
    assert_eq!(cells[0], json!(texts));
    assert_eq!(
        cells[2].as_array().unwrap()[..4],
        json!([-3, 1.5, 123456789012345u64, "say \"hi\",\nthen go"]).as_array().unwrap()[..]
    );

    host.convert(&["a.xlsx", "--to", "csv", "--output", "back.csv"]).stdout();
    let unpadded = |text: &str| text.lines().map(|line| line.trim_end_matches(',').to_owned()).collect::<Vec<_>>();
    assert_eq!(unpadded(&host.text("back.csv")), unpadded(&table));
}

#[test]
fn a_page_shows_long_cells_whole() {
    let host = Machine::new();
    host.file("work/a.csv", "Title\nitem;price\nA name that is far wider than a column;1,50\nx;1234567890123\n");
    host.convert(&["a.csv", "--to", "pdf"]).stdout();
    assert_has(&host.text("a.pdf"), &["A name that is far wider than a column 1,50", "x 1234567890123"]);
}

#[test]
fn a_table_that_would_lose_cells_is_refused() {
    let host = Machine::new();
    host.file("work/open.csv", "a,b\r\n\r\n1,\"never closed\r\n2,3\r\n").file("work/control.csv", "a,b\n1,\u{7}\n");
    host.file("work/tall.csv", "1\n".repeat((1 << 20) + 1)).file("work/wide.csv", "1,".repeat(300) + "1");
    host.convert(&["open.csv", "--to", "xlsx"]).ends(1, &["a quote opens in row 3"]);
    expect(&host, &["--to", "xls"], &[("control.csv", "corrupt"), ("tall.csv", "tooLarge"), ("wide.csv", "tooLarge")]);
    assert_eq!(host.listing().len(), 4);
}
