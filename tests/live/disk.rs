//! The disk limit. Every writer here also stops by itself.

use crate::*;

const LIMITED: [&str; 4] = ["--disk", "8MiB", "--report", "../report"];

#[test]
fn no_file_grows_past_it() {
    as_each_user(|host| {
        host.jail(&LIMITED).sh("head -c 2M /dev/zero > small").stdout();
        assert_eq!(host.json("report")["outcome"], "exited");
        let ran = host.jail(&LIMITED).sh("head -c 20M /dev/zero > large");
        assert!(ran.status != 0 && ran.err.contains("disk limit of 8MiB"), "{ran:?}");
        assert_eq!(
            (host.path("work/large").metadata().unwrap().len(), &host.json("report")["outcome"]),
            (8 << 20, &"disk".into())
        );
    });
}

#[test]
fn a_last_small_step_to_it_is_reported() {
    as_each_user(|host| {
        let creep = "head -c 8000K /dev/zero > file; sleep 0.5; head -c 1M /dev/zero >> file; true";
        let ran = host.jail(&LIMITED).sh(creep);
        assert!(ran.err.contains("disk limit of 8MiB") && host.json("report")["outcome"] == "disk", "{ran:?}");
    });
}

#[test]
fn many_files_end_the_jail() {
    as_each_user(|host| {
        for add in ["head -c 1M /dev/zero > new-$i", "fallocate --posix -l 1M new-$i", "head -c 1M /dev/zero >> old-$i"]
        {
            host.sh("rm -f new-*; for i in $(seq 200); do : > old-$i; done; sleep 0.1").stdout();
            host.jail(&LIMITED)
                .sh(&format!("for i in $(seq 200); do {add}; sleep 0.05; done"))
                .ends(137, &["disk limit"]);
            assert_eq!(host.json("report")["outcome"], "disk");
        }
    });
}

#[test]
fn space_cannot_be_reserved_past_it() {
    as_each_user(|host| {
        let reserve = "touch file && fallocate --keep-size -l 20M file";
        host.sh(&format!("{reserve} && rm file")).stdout();
        assert_ne!(host.jail(&LIMITED).sh(reserve).status, 0);
        assert_eq!(host.sh("stat -c %b file").stdout(), "0");
        host.jail(&LIMITED).sh("fallocate --posix -l 1M file && fallocate --punch-hole -l 64K file").stdout();
    });
}

#[test]
fn output_to_a_file_counts_whether_or_not_it_is_relayed() {
    as_each_user(|host| {
        for (size, mode, status) in [(2, 0o666, "exited"), (2, 0, "exited"), (20, 0o666, "disk"), (20, 0, "disk")] {
            // The jail could not reopen a file of mode 0.
            let open = format!("rm -f ../log; exec >../log; chmod {mode:o} ../log");
            host.sh(&format!("{open}; jail run {} -- head -c {size}M /dev/zero", LIMITED.join(" ")));
            assert_eq!(host.path("log").metadata().unwrap().len(), size.min(8) << 20);
            assert_eq!(host.json("report")["outcome"], status);
        }
    });
}

#[test]
fn what_others_write_does_not_count() {
    as_each_user(|host| {
        after(
            host,
            &LIMITED,
            "head -c 20M /dev/zero > ../outside; head -c 20M /dev/zero > inside",
            "echo x > own; sleep 0.5",
        )
        .stdout();
        assert_eq!(host.json("report")["outcome"], "exited");
    });
}

#[test]
fn the_default_is_half_of_the_free_space() {
    if !have_root() {
        return;
    }
    let script =
        "mount -t tmpfs -o size=100M,uid=1 none ../small && cd ../small && jail run -- head -c 60M /dev/zero > /dev/null &&
        jail run -- sh -c 'head -c 60M /dev/zero > file'; stat -c %s file";
    let ran = Host::new().dir("small").command("unshare").args(["-m", "sh", "-c", script]).ran();
    assert_eq!(ran.ends(0, &["disk limit of 50MiB"]).out, (50 << 20).to_string());
}
