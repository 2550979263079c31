//! Checks that run programs, each on a fabric of its own.

use super::Verdict::{self, Broken, Fine, Warning};
use crate::exit::{Exit, print};
use crate::run::{self, locate};
use crate::runtime::{Fabric, Library};
use crate::system::Verbs;
use anyhow::{Context, Result, bail, ensure};
use rustix::process::Signal;
use softcm_os::launch::signal_when_orphaned;
use std::fs::{self, File};
use std::io::{self, Read};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(20);
const PAUSE: Duration = Duration::from_millis(2);
const PINGS: &str = "100";
const MEND_THE_REST: &str = "Mend any failure above. If there is none, a sandbox may forbid memfd_create, Unix sockets or \
     threads.";

/// The loader's own search, with nothing run.
pub(super) fn rdma_core() -> Verdict {
    let listing = std::env::current_exe().and_then(|softcm| {
        let mut command = Command::new(softcm);
        command.env("LD_PRELOAD", "librdmacm.so.1").env("LD_TRACE_LOADED_OBJECTS", "1").output()
    });
    let listing = listing.map(|output| output.stdout).unwrap_or_default();
    let listing = String::from_utf8_lossy(&listing);
    let path = listing.lines().find_map(|line| line.trim().strip_prefix("librdmacm.so.1 => "));
    match path.and_then(|path| path.rsplit_once(" (")) {
        Some((path, _address)) => Fine(path.into()),
        None => Warning(
            "librdmacm.so.1 is not installed".into(),
            "Programs that do not bring their own need it: apt-get install librdmacm1",
        ),
    }
}

pub(super) fn device() -> Verdict {
    let outcome = || {
        let (test_fabric, softcm) = (TestFabric::new()?, std::env::current_exe()?);
        test_fabric.start(Command::new(softcm).args(["doctor", "--inside"]))?.finish()
    };
    outcome().map_or_else(|error| Broken(format!("{error:#}"), MEND_THE_REST), Fine)
}

/// Opens the connection manager as librdmacm does.
pub(super) fn inside() -> Result<Exit> {
    const DEVICE: &str = "/dev/infiniband/rdma_cm";
    let maps = fs::read_to_string("/proc/self/maps")?;
    ensure!(maps.contains("libsoftcm-"), "the loader did not load softcm's library");
    File::options().read(true).write(true).open(DEVICE).context(DEVICE)?;
    print(format!("a program under softcm can open {DEVICE}").as_bytes()).map(|()| Exit::SUCCESS)
}

pub(super) fn ping() -> Verdict {
    if locate("rping".as_ref()).is_none() {
        let cure = "To test a connection too: apt-get install rdmacm-utils";
        return Warning("skipped, as rping is not installed".into(), cure);
    }
    match ping_pair() {
        Ok(()) => Fine(format!("rping made {PINGS} checked round trips between two processes")),
        Err(error) => Broken(format!("rping: {error:#}"), MEND_THE_REST),
    }
}

fn ping_pair() -> Result<()> {
    let test_fabric = TestFabric::new()?;
    let rping = |side| {
        test_fabric.start(Command::new("rping").args([side, "-a", "127.0.0.1", "-V", "-C", PINGS]))
    };
    let (mut server, began) = (rping("-s")?, Instant::now());
    // rping does not say when it listens, so a client that is too early tries again.
    while let Err(error) = rping("-c")?.finish() {
        if server.0.try_wait()?.is_some_and(|status| !status.success()) {
            break;
        } else if !error.to_string().contains("REJECTED") || began.elapsed() > PATIENCE {
            return Err(error);
        }
    }
    server.finish().map(drop)
}

struct TestFabric {
    fabric: Fabric,
    library: Library,
}

impl TestFabric {
    fn new() -> Result<Self> {
        Ok(Self { fabric: Fabric::private()?, library: Library::provide(Verbs::Softcm)? })
    }

    fn start(&self, command: &mut Command) -> Result<TestProcess> {
        run::set_environment(command, self.fabric.folder(), self.library.path());
        signal_when_orphaned(command, Signal::KILL);
        let (output, input) = io::pipe()?;
        command.stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input);
        let child = command.spawn();
        // The command holds the pipe open until its streams are replaced.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        Ok(TestProcess(child?, output))
    }
}

/// A process that is killed if it is not waited for.
struct TestProcess(Child, io::PipeReader);

impl TestProcess {
    /// Returns what it printed.
    fn finish(mut self) -> Result<String> {
        let began = Instant::now();
        while self.0.try_wait()?.is_none() {
            ensure!(began.elapsed() < PATIENCE, "it had not ended after {PATIENCE:?}");
            std::thread::sleep(PAUSE);
        }
        let (status, mut output) = (self.0.wait()?, Vec::new());
        self.1.read_to_end(&mut output)?;
        let output = String::from_utf8_lossy(&output);
        if !status.success() {
            bail!("{status}\n{output}");
        }
        Ok(output.into())
    }
}

impl Drop for TestProcess {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
