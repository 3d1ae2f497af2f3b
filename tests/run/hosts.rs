//! Hosts that get in the way, each made in namespaces of the test's own.

use crate::support::*;

/// Runs `script` as root in a mount namespace. `$AS_USER` runs the rest of a line as the ordinary user.
fn on_host(host: &mut Machine, script: &str) -> Finished {
    let user = host.user.take();
    let ran = host
        .command("unshare")
        .args(["-m", "sh", "-ec", script])
        .env("AS_USER", format!("setpriv --reuid {ORDINARY} --regid {ORDINARY} --clear-groups"))
        .ran();
    host.user = user;
    ran
}

#[test]
fn user_namespaces_that_are_off_or_used_up_are_named() {
    let host = Machine::ordinary();
    let limited = |limit, command| {
        host.command("unshare")
            .args(["-r", "sh", "-c", &format!("echo {limit} > /proc/sys/user/max_user_namespaces; {command}")])
            .ran()
    };
    limited(1, "jail run -- true").stdout();
    limited(0, "jail run -- true").ends(125, &["are off", "sysctl user.max_user_namespaces="]);
    limited(1, "unshare -r jail run -- true").ends(125, &["are used up", "sysctl user.max_"]);
    assert!(limited(0, "jail doctor").ends(1, &[]).out.contains("user.max_user_namespaces"));
}

#[test]
#[ignore = "needs root"]
fn apparmors_restriction_is_named() {
    require_root();
    // Ubuntu's kernel has this setting, and then refuses the first use of a capability.
    let script = "mount -t tmpfs none /proc/sys/kernel; echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
        $AS_USER strace -f -o /dev/null -e inject=unshare,mount:error=EPERM jail run -- true";
    on_host(&mut Machine::ordinary(), script)
        .ends(125, &["kernel.apparmor_restrict_unprivileged_userns", "apparmor_parser"]);
}

#[test]
#[ignore = "needs root"]
fn a_covered_proc_is_never_replaced_by_the_hosts() {
    require_root();
    let script = "mount --bind /dev/null /proc/uptime; $AS_USER jail doctor | grep -q unmask=ALL; $AS_USER jail run -- touch ran";
    let mut host = Machine::ordinary();
    on_host(&mut host, script).ends(125, &["parts of /proc are covered", "systempaths=unconfined"]);
    assert!(!host.has("work/ran"));
}

#[test]
#[ignore = "needs root"]
fn programs_work_from_the_nix_store_from_opt_and_from_a_bin_of_its_own() {
    require_root();
    let script = "mkdir ../root; mount -t tmpfs none ../root; cd ../root; here=$OLDPWD
        mkdir -p bin nix/store/x/bin opt/tool/bin opt/tool/lib opt/flat old; cp /bin/sh /bin/cat bin
        for dir in usr etc dev proc tmp; do mkdir $dir; mount --rbind /$dir $dir; done; ln -s usr/lib usr/lib64 .
        cp /bin/echo nix/store/x/bin/one; cp /bin/echo opt/flat/two; echo three > opt/tool/lib/data; echo decoy > opt/tool/.env
        printf '#!/bin/sh\\n/bin/cat /opt/tool/lib/data' > opt/tool/bin/three; chmod +x opt/tool/bin/three
        pivot_root . old; cd $here
        PATH=$PATH:/opt/flat $AS_USER jail run -- /bin/sh -c '/nix/store/x/bin/one one; two two; /opt/tool/bin/three; /bin/cat /opt/tool/.env'";
    assert_eq!(on_host(&mut Machine::ordinary(), script).ends(1, &[ENOENT]).out, "one\ntwo\nthree");
}

#[test]
#[ignore = "needs root"]
fn a_workspace_that_is_writable_only_through_a_group_works() {
    require_root();
    let mut host = Machine::ordinary();
    host.file("group", "team:x:4242:daemon\n").file("work/file", "");
    let script = format!(
        "chown -R 2:4242 .; chmod -R 2770 .; mount --bind ../group /etc/group
        setpriv --reuid {ORDINARY} --regid {ORDINARY} --groups 4242 jail run -- sh -c 'echo one >> file; touch one'
        jail run --user daemon -- sh -c 'echo two >> file; touch two'; cat file; stat -c %g one two"
    );
    assert_eq!(on_host(&mut host, &script).stdout(), "one\ntwo\n4242\n4242");
}

#[test]
#[ignore = "needs root"]
fn a_user_who_is_in_no_database_has_a_name() {
    require_root();
    assert_eq!(Machine::ordinary().jail(&[]).sh("whoami; id -gn; echo $USER").stdout(), "jail\njail\njail");
}

#[test]
fn with_old_landlock_or_none_the_mounts_hold_the_policy() {
    as_each_user(|host| {
        host.file("home/notes", "decoy").file("data/file", "text").file("in", "text");
        for fault in ["retval=1:when=1", "error=ENOSYS", "retval=2:when=1"] {
            let run = |rest: &str| {
                host.with_fault(
                    &format!("landlock_create_ruleset:{fault}"),
                    &format!("jail run --report ../report --read ../data {rest}"),
                )
            };
            run("-- python3 -c \"import os; os.mkdir('d'); open('f', 'w'); os.rename('f', 'd/f'); os.remove('d/f'); os.rmdir('d')\"").stdout();
            assert_eq!(host.json("report")["enforced"]["landlockAbi"].as_u64(), fault.contains("=2").then_some(2));
            run("-- cat ~/notes").fails(ENOENT);
            run("-- touch ../data/file").cannot_write();
            run("-- python3 -c \"import os; os.truncate('/dev/stdin', 0)\" < ../in").fails("Error");
            run("-- sh -c 'echo x > /dev/stdin' < ../in").fails(EACCES);
            assert_eq!(host.read("in"), "text");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_real_time_caller_does_not_lift_the_cpu_limit() {
    require_root();
    let policy = Machine::new().sh("chrt -f 1 jail run -- sh -c 'chrt -p $$ | head -n 1; chrt -f 1 true'");
    assert!(policy.out.ends_with("SCHED_OTHER") && policy.err.contains(EPERM), "{policy:?}");
}
