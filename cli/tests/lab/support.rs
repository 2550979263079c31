use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab");

const BUILD: &str = r#"
    set -e
    build() { cc -g -Wall -Werror -pthread -o "$@" -lrdmacm -libverbs; }
    for name in bugs cards faults fragile live; do build $name "$1/$name.c" "$1/support.c"; done
    build bugs.so -shared -fPIC "$1/bugs.c" "$1/support.c"
    build mistakes "$1/mistakes.c"
    build mistakes.so -shared -fPIC "$1/mistakes.c"
    cc -o host "$1/host.c" -ldl
    examples=$1/../../../examples
    for name in client server; do build $name "$examples/$name.c" "$examples/connection.c"; done
    cp "$examples/pair" "$1/stock-pair" ."#;

fn programs() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("lab");
        std::fs::create_dir_all(&folder).unwrap();
        let built =
            Command::new("sh").args(["-c", BUILD, "-", SOURCES]).current_dir(&folder).status();
        assert!(built.unwrap().success());
        folder
    })
}

pub(crate) struct Outcome {
    pub(crate) status: Option<i32>,
    pub(crate) out: String,
    pub(crate) errors: String,
    script: String,
}

/// Runs in an empty folder, with `softcm` and the test programs on the PATH.
pub(crate) fn shell(script: &str) -> Outcome {
    let softcm = Path::new(env!("CARGO_BIN_EXE_softcm")).parent().unwrap().display();
    let path = format!("{softcm}:{}:{}", programs().display(), std::env::var("PATH").unwrap());
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("timeout");
    command.args(["300", "bash", "-o", "pipefail", "-ec", script]).current_dir(&folder);
    command.env("PATH", path).env("PROGRAMS", programs()).env("TMPDIR", folder.path());
    command.env("RDMA_REMOVE", "softcm device remove").env_remove("RDMA_ADDR");
    let output = command.output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let (out, errors) = (text(&output.stdout), text(&output.stderr));
    Outcome { status: output.status.code(), out, errors, script: script.into() }
}

impl Outcome {
    #[track_caller]
    pub(crate) fn that(self, holds: impl FnOnce(&Self) -> bool) -> Self {
        let Self { status, out, errors, script } = &self;
        assert!(holds(&self), "{script}\nexited with {status:?}\n{out}\n{errors}");
        self
    }

    #[track_caller]
    pub(crate) fn exits(self, status: i32) -> Self {
        self.that(|outcome| outcome.status == Some(status))
    }

    #[track_caller]
    pub(crate) fn succeeds_silently(self) -> Self {
        self.exits(0).that(|outcome| outcome.errors.is_empty())
    }

    /// The checker may have explained errors, but has nothing else to say.
    #[track_caller]
    pub(crate) fn succeeds_with_only_notes(self) -> Self {
        let is_note = |line: &str| {
            line.starts_with("softcm: note: ")
                || line.starts_with("  ")
                || line.contains(" times in all, ")
        };
        self.exits(0).that(|outcome| outcome.errors.lines().all(is_note))
    }

    #[track_caller]
    pub(crate) fn says(self, words: &str) -> Self {
        let Self { out, errors, script, .. } = &self;
        assert!(
            out.contains(words) || errors.contains(words),
            "no {words:?}: {script}\n{out}\n{errors}"
        );
        self
    }
}
