//! Which runs meet, what `softcm device` does to them, and what is left afterwards.

use crate::support::{Named, Running, assert_fails, await_that, printed, state};
use rustix::process::Signal;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

const WHICH: &str = "printenv SOFTCM_FABRIC";
const ANOTHER_RUN: &str = "softcm run --private true";

#[test]
fn runs_meet_by_default_by_name_and_by_nesting() {
    let (one, other) = (Named::new(), Named::new());
    let fabric_of = |run: &str| PathBuf::from(printed(&format!("softcm run {run} {WHICH}")));
    assert_eq!(fabric_of(""), fabric_of(""));
    assert_eq!(fabric_of(&one.flag), one.folder);
    assert_ne!(one.folder, other.folder);
    assert_ne!(one.folder, fabric_of(""));
    assert_ne!(fabric_of("--private"), fabric_of("--private"));
    assert_eq!(fabric_of(&format!("{} softcm run", one.flag)), one.folder);
    assert_eq!(fabric_of(&format!("{} softcm run {}", one.flag, other.flag)), other.folder);
    assert_ne!(fabric_of(&format!("{} softcm run --private", one.flag)), one.folder);
}

#[test]
fn a_fabric_is_closed_to_other_users_whatever_the_umask() {
    let modes = r#"sh -c 'cd "$SOFTCM_FABRIC" && stat -c %a . .. registry'"#;
    assert_eq!(printed(&format!("umask 0; softcm run --private {modes}")), "700\n700\n600");

    let opened = Named::new();
    fs::set_permissions(&opened.folder, fs::Permissions::from_mode(0o755)).unwrap();
    let run = format!("SOFTCM_FABRIC={} softcm run true", opened.folder.display());
    assert_fails(&run, 125, "open to other users");
}

#[test]
fn a_private_fabric_is_removed_however_the_command_ends() {
    for ending in ["exit 0", "exit 1", "kill -KILL $$"] {
        let mut run = Running::start("--private", &format!("echo $SOFTCM_FABRIC; {ending}"));
        let folder = PathBuf::from(run.line());
        run.child.wait().unwrap();
        assert!(folder.is_absolute() && !folder.exists());
    }
}

#[test]
fn the_next_run_clears_what_a_killed_one_left() {
    let mut run = Running::start("--private", "echo $SOFTCM_FABRIC; echo $$; read");
    let (folder, pid) = (PathBuf::from(run.line()), run.line().parse().unwrap());
    printed(ANOTHER_RUN);
    assert!(folder.exists());

    run.signal(Signal::KILL);
    await_that(|| [pid, run.child.id()].map(state) == [None; 2]);
    printed(ANOTHER_RUN);
    // The run of another test may be the one that is clearing it.
    await_that(|| !folder.exists());
}

#[test]
fn a_private_fabric_stays_for_descendants_that_outlive_the_command() {
    let script = "echo $SOFTCM_FABRIC; (read; softcm device list) <&0 & echo $!";
    let mut run = Running::start("--private", script);
    let (folder, pid) = (PathBuf::from(run.line()), run.line().parse().unwrap());
    let input = run.child.stdin.take();
    assert!(run.child.wait().unwrap().success());
    printed(ANOTHER_RUN);

    drop(input);
    assert!(run.line().starts_with("softcm0\t"));
    await_that(|| state(pid).is_none());
    printed(ANOTHER_RUN);
    await_that(|| !folder.exists());
}

#[test]
fn an_idle_fabric_is_cleared_unless_it_is_in_use_or_was_changed() {
    let [idle, used, changed] = [(); 3].map(|()| Named::new());
    let mut user = Running::start(&used.flag, "echo; read");
    user.line();
    printed(&format!("softcm device remove {}", changed.flag));
    for fabric in [&used, &changed, &idle] {
        let hour_ago = SystemTime::now() - Duration::from_secs(3600);
        File::open(&fabric.folder).unwrap().set_modified(hour_ago).unwrap();
    }
    printed(ANOTHER_RUN);
    await_that(|| !idle.folder.exists());
    assert!(used.folder.exists() && changed.folder.exists());
}

#[test]
fn runs_that_start_together_do_not_clear_each_other() {
    let worker = "for _ in {1..25}; do softcm run --private softcm device list; done";
    let listed = printed(&format!("for _ in {{1..4}}; do {worker} & done; wait"));
    assert_eq!(listed.lines().count(), 100);
}

#[test]
fn devices_come_and_go_on_one_fabric() {
    let (fabric, other) = (Named::new(), Named::new());
    let device = |action: &str| format!("softcm device {action} {}", fabric.flag);
    let names = || printed(&format!("softcm run {} softcm device list | cut -f1", fabric.flag));
    let at_first = printed(&device("list"));
    assert_eq!(names(), "softcm0");

    assert_eq!(printed(&device("add second")), "");
    assert_eq!(names(), "softcm0\nsecond");
    printed(&device("remove"));
    assert_eq!(names(), "second");
    assert!(printed(&format!("softcm device list {}", other.flag)).starts_with("softcm0\t"));

    assert_fails(&device("remove"), 125, "not plugged in");
    assert_fails(&device("add second"), 125, "already plugged in");
    assert_fails(&device("add a/b"), 125, "a device name is");

    printed(&[device("add"), device("remove second")].join(" && "));
    assert_eq!(printed(&device("list")), at_first);
}

#[test]
fn a_port_stays_down_until_it_is_brought_up_or_plugged_in_again() {
    let fabric = Named::new();
    let device = |action: &str| format!("softcm device {action} {}", fabric.flag);
    let states_after = |action: &str| {
        let files = "/sys/class/infiniband/{softcm0,second}/ports/1/state";
        printed(&format!("{} && softcm run {} cat {files}", device(action), fabric.flag))
    };
    assert_eq!(states_after("add second"), "4: ACTIVE\n4: ACTIVE");
    assert_eq!(states_after("down"), "1: DOWN\n4: ACTIVE");
    assert_eq!(states_after("down"), "1: DOWN\n4: ACTIVE");
    assert_eq!(states_after("down second"), "1: DOWN\n1: DOWN");
    assert_eq!(states_after("up"), "4: ACTIVE\n1: DOWN");

    printed(&device("remove second"));
    assert_fails(&device("up second"), 125, "not plugged in");
    assert_fails(&device("down third"), 125, "not plugged in");
    assert_eq!(states_after("add second"), "4: ACTIVE\n4: ACTIVE");
}
