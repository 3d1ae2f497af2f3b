//! `jail check --spec`.

use crate::*;

#[test]
fn the_spec_shows_each_mechanism_and_each_mount() {
    as_each_user(|host| {
        let spec = |flags: &[&str]| host.cli(&["check", "--spec"]).args(flags).ran().stdout().to_owned();
        let (plain, granted) = (spec(&[]), spec(&["--read", &host.dir("data").at("data")]));
        for word in ["namespaces", "landlock", "seccomp", "limits", "/usr", "/proc"] {
            assert!(plain.to_lowercase().contains(word), "no `{word}` in: {plain}");
        }
        assert!(plain.contains(&host.at("work")), "{plain}");
        assert_eq!((plain.contains(&host.at("data")), granted.contains(&host.at("data"))), (false, true));
    });
}

#[test]
fn the_spec_shows_no_variables_value() {
    as_each_user(|host| {
        let flags = "--env TOKEN --env GIVEN=decoy";
        assert_eq!(host.sh(&format!("TOKEN=decoy jail run {flags} -- printenv TOKEN GIVEN")).stdout(), "decoy\ndecoy");
        let ran = host.sh(&format!("TOKEN=decoy jail check --spec {flags}"));
        assert!(ran.stdout().contains(&host.at("work")) && !ran.out.contains("decoy"), "{ran:?}");
    });
}
