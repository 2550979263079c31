use rustix::process::{Pid, Signal, kill_process};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub(crate) const SOFTCM: &str = env!("CARGO_BIN_EXE_softcm");

/// With `softcm` on the PATH, and outside any run.
pub(crate) fn command(program: &str) -> Command {
    let folder = Path::new(SOFTCM).parent().unwrap().display();
    let mut command = Command::new(program);
    command.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
    for name in ["SOFTCM_FABRIC", "LD_PRELOAD", "ASAN_OPTIONS", "NO_COLOR", "CLICOLOR_FORCE"] {
        command.env_remove(name);
    }
    command
}

#[derive(Debug, PartialEq)]
pub(crate) struct Outcome {
    pub(crate) status: Option<i32>,
    pub(crate) out: String,
    pub(crate) errors: String,
}

pub(crate) fn shell(script: &str) -> Outcome {
    let output = command("timeout").args(["120", "bash", "-c", script]).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome { status: output.status.code(), out: text(output.stdout), errors: text(output.stderr) }
}

/// What a script prints that must succeed without a complaint.
#[track_caller]
pub(crate) fn printed(script: &str) -> String {
    let outcome = shell(script);
    assert_eq!((outcome.status, &*outcome.errors), (Some(0), ""), "{script}\n{}", outcome.out);
    outcome.out.trim_end().into()
}

#[track_caller]
pub(crate) fn assert_fails(script: &str, status: i32, cause: &str) {
    let outcome = shell(script);
    assert!(outcome.status == Some(status) && outcome.errors.contains(cause), "{outcome:?}");
}

#[track_caller]
pub(crate) fn await_that(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(60), "waited in vain");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// The letter that `ps` shows, or `None` once it is dead.
pub(crate) fn state(pid: u32) -> Option<char> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|state| !"ZX".contains(*state))
}

/// A script under `softcm run`. Its standard input stays open until it is dropped.
pub(crate) struct Running {
    pub(crate) child: Child,
    lines: BufReader<ChildStdout>,
}

impl Running {
    pub(crate) fn start(flag: &str, script: &str) -> Self {
        // A script cannot trap a signal that it inherits ignored, as under `nohup`.
        let mut softcm = command("env");
        softcm.args(["--default-signal", SOFTCM, "run", flag, "--", "bash", "-c", script]);
        // In an orphaned process group, SIGTSTP would do nothing.
        std::os::unix::process::CommandExt::process_group(&mut softcm, 0);
        let mut child = softcm.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub(crate) fn line(&mut self) -> String {
        (&mut self.lines).lines().next().unwrap().unwrap()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// A named fabric that no other test uses.
pub(crate) struct Named {
    pub(crate) flag: String,
    pub(crate) folder: PathBuf,
}

impl Named {
    pub(crate) fn new() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let flag = format!("--fabric=test-{}-{number}", std::process::id());
        Self { folder: printed(&format!("softcm run {flag} printenv SOFTCM_FABRIC")).into(), flag }
    }
}

impl Drop for Named {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}
