//! The `office` profile, with LibreOffice started by hand.

use crate::support::as_each_user;

#[test]
fn soffice_converts_under_the_office_profile() {
    as_each_user(|host| {
        host.file("work/report.html", "<meta charset=utf-8><p>Quarterly café 张三</p>");
        let soffice = |to, input| {
            host.jail(&["--profile", "office"]).run(&["soffice", "--headless", "--convert-to", to, input]).ends(0, &[]);
        };
        soffice("docx:MS Word 2007 XML", "report.html");
        soffice("pdf", "report.docx");
        assert!(host.sh("pdftotext report.pdf -").stdout().contains("Quarterly café 张三"));
        assert!(!host.has("home/.config"), "the user profile was left in the real home");
    });
}
