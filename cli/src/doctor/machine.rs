//! What can be learnt of the machine without running a program.

use super::Verdict::{self, Broken, Fine, Warning};
use crate::roce::own_command;
use crate::runtime::{Fabric, Library};
use crate::system::Verbs;
use rustix::process::{Resource, getrlimit};
use std::fs;

const MIB: u64 = 1 << 20;
const COMFORTABLE_SPACE: u64 = 16 * MIB;
const COMFORTABLE_DESCRIPTORS: u64 = 256;

pub(super) fn runtime_folder() -> Verdict {
    let fabric = match Fabric::private() {
        Ok(fabric) => fabric,
        Err(error) => return Broken(format!("{error:#}"), "One usable folder is enough."),
    };
    let runtime_folder = fabric.folder().path().parent().unwrap_or(fabric.folder().path());
    let free =
        rustix::fs::statvfs(runtime_folder).map_or(0, |found| found.f_bavail * found.f_frsize);
    let fact = format!("{}, {} MiB free", runtime_folder.display(), free / MIB);
    if free < COMFORTABLE_SPACE {
        return Warning(fact, "Make room there: each fabric needs some.");
    }
    Fine(fact)
}

pub(super) fn library() -> Verdict {
    match Library::provide(Verbs::Softcm) {
        Ok(library) if library.dies_with_us() => Warning(
            "kept in memory, as no runtime folder can hold it and allows exec".into(),
            "Programs that start after `softcm run` has ended will miss it. To mend that, set \
             XDG_RUNTIME_DIR to a folder that is not mounted noexec.",
        ),
        Ok(library) => Fine(library.path().display().to_string()),
        Err(error) => Broken(format!("{error:#}"), "It must be writable, and not mounted noexec."),
    }
}

pub(super) fn proc_file_system() -> Verdict {
    match fs::metadata("/proc/self/task") {
        Ok(_) => Fine("mounted".into()),
        Err(error) => Broken(error.to_string(), "Mount it: mount -t proc proc /proc"),
    }
}

pub(super) fn descriptors() -> Verdict {
    match getrlimit(Resource::Nofile).current {
        Some(limit @ ..COMFORTABLE_DESCRIPTORS) => Warning(
            format!("only {limit} for each process"),
            "Channels and peers need two each. Raise the limit: ulimit -n 1024",
        ),
        Some(limit) => Fine(format!("{limit} for each process")),
        None => Fine("unlimited".into()),
    }
}

pub(super) fn direct_copies() -> Verdict {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match scope.trim() {
        "" | "0" => Fine("not restricted by Yama".into()),
        "1" => Warning(
            "Yama's ptrace_scope is 1, which allows copies only within a private run".into(),
            "Other runs work, but their large transfers are slower. Use `softcm run --private`.",
        ),
        scope => Warning(
            format!("Yama's ptrace_scope is {scope}, which can forbid copies between processes"),
            "Large transfers are then slower, but work. For full speed: \
             sysctl kernel.yama.ptrace_scope=0",
        ),
    }
}

pub(super) fn clusters() -> Verdict {
    let attempt = || -> anyhow::Result<_> {
        let mut run = own_command("run")?;
        Ok(run
            .args(["--hosts", "a", "--"])
            .arg(std::env::current_exe()?)
            .arg("--version")
            .output()?)
    };
    let complaint = match attempt() {
        Ok(output) if output.status.success() => return Fine("`--hosts` works".into()),
        Ok(output) => String::from_utf8_lossy(&output.stderr).replace("softcm: ", ""),
        Err(error) => format!("{error:#}"),
    };
    Warning(complaint, "Only `--hosts` and `--own-network` need this.")
}
