//! Which of pytest's tests a process is in. pytest keeps that in its environment, so the programs
//! that a test starts inherit it.

use crate::Lab;
use rustix::thread::gettid;
use softcm_lab::trace::Entry;
use softcm_sync::Mutex;
use std::ffi::OsString;

const VARIABLE: &str = "PYTEST_CURRENT_TEST";

/// The variable as it was last read. `None` before that.
#[derive(Default)]
pub(crate) struct CurrentTest(Mutex<Option<Option<OsString>>>);

impl Lab {
    /// Records any change of test. pytest's main thread changes the variable, and `getenv` must not
    /// race with that, so another thread reads it only if it is the first to use RDMA.
    pub(crate) fn follow_test(&self) {
        if !self.checks() {
            return;
        }
        let mut last = self.test.0.lock();
        if last.is_some() && gettid().as_raw_pid() as u32 != self.pid {
            return;
        }
        let now = std::env::var_os(VARIABLE);
        if last.replace(now.clone()).flatten() != now {
            let name = now.map(|value| without_stage(&value.to_string_lossy()).to_owned());
            self.record(Entry::Test { name });
        }
    }
}

fn without_stage(value: &str) -> &str {
    let stages = [" (setup)", " (call)", " (teardown)"];
    stages.into_iter().find_map(|stage| value.strip_suffix(stage)).unwrap_or(value)
}
