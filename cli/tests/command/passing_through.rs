//! `softcm run` becomes the command, or with `--private` is its parent. Neither should show.

use crate::support::{Named, Running, assert_fails, await_that, printed, shell, state};
use rustix::process::Signal;
use std::os::unix::process::ExitStatusExt;

fn both_ways(test: impl Fn(&str)) {
    test("--private");
    test(&Named::new().flag);
}

#[test]
fn streams_arguments_and_status() {
    both_ways(|flag| {
        let inner = r#"cat; printf '%q ' "$@"; echo complaint >&2; exit 42"#.replace('\'', r"'\''");
        let script = format!(r"echo in | softcm run {flag} bash -c '{inner}' - --help '' $'\xff'");
        let outcome = shell(&script);
        assert_eq!(outcome.out, "in\n--help '' $'\\377' ");
        assert_eq!((outcome.status, &*outcome.errors), (Some(42), "complaint\n"));
    });
}

#[test]
fn own_failures_exit_as_env_does() {
    both_ways(|flag| {
        assert_fails(&format!("softcm run {flag} -- no-such-program"), 127, "no-such-program");
        assert_fails(&format!("softcm run {flag} -- /etc/passwd"), 126, "Permission denied");
    });
    assert_fails("softcm run", 125, "<COMMAND>");
    assert_fails("softcm run --private --fabric a true", 125, "cannot be used with");
    assert_fails("softcm run --fabric ../a true", 125, "letters, digits");
    assert_fails("SOFTCM_FABRIC=/no/such/folder softcm run true", 125, "SOFTCM_FABRIC");
}

#[test]
fn death_by_a_signal() {
    both_ways(|flag| {
        for signal in [libc::SIGTERM, libc::SIGKILL, libc::SIGSEGV, libc::SIGPIPE, 40] {
            let mut run = Running::start(flag, &format!("ulimit -c 0; kill -{signal} $$"));
            assert_eq!(run.child.wait().unwrap().signal(), Some(signal));
        }
    });
}

#[test]
fn signals_reach_the_command() {
    both_ways(|flag| {
        for signal in [libc::SIGTERM, libc::SIGHUP, libc::SIGUSR1, libc::SIGWINCH, 40] {
            let script = format!("trap 'exit 7' {signal}; echo; while :; do read -t 0.01; done");
            let mut run = Running::start(flag, &script);
            run.line();
            printed(&format!("kill -{signal} {}", run.child.id()));
            await_that(|| state(run.child.id()).is_none());
            assert_eq!(run.child.wait().unwrap().code(), Some(7));
        }
    });
}

#[test]
fn stop_continue_and_kill() {
    both_ways(|flag| {
        let mut run = Running::start(flag, "echo $$; read");
        let pids = [run.line().parse().unwrap(), run.child.id()];
        for (signal, wanted) in [(Signal::TSTP, Some('T')), (Signal::CONT, Some('S'))].repeat(2) {
            run.signal(signal);
            await_that(|| pids.map(state) == [wanted; 2]);
        }
        run.signal(Signal::KILL);
        await_that(|| pids.map(state) == [None; 2]);
    });
}

#[test]
fn ignored_and_blocked_signals_are_inherited() {
    both_ways(|flag| {
        for env in ["--default-signal", "--ignore-signal=PIPE,CHLD,INT --block-signal=USR2"] {
            let show = "grep -E '^Sig(Blk|Ign)' /proc/self/status";
            let expected = printed(&format!("env {env} {show}"));
            assert_eq!(printed(&format!("env {env} softcm run {flag} {show}")), expected);
        }
    });
}

#[test]
fn descriptors_are_neither_added_nor_lost() {
    both_ways(|flag| {
        let show = "ls /proc/self/fd <&- 7</dev/null";
        assert_eq!(printed(&format!("softcm run {flag} {show}")), printed(show));
    });
}

#[test]
fn the_users_variables_are_kept() {
    let show = "printenv LD_PRELOAD ASAN_OPTIONS";
    let given = "LD_PRELOAD='libm.so.6 libdl.so.2' ASAN_OPTIONS=detect_leaks=0";
    let once = printed(&format!("{given} softcm run --private {show}"));
    assert!(once.starts_with("libm.so.6:libdl.so.2:/"), "{once}");
    assert!(once.ends_with(".so\nverify_asan_link_order=0:detect_leaks=0"), "{once}");
    assert_eq!(printed(&format!("{given} softcm run --private softcm run {show}")), once);
}
