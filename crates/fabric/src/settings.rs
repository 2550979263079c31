//! The namespace's `sysctl` values. The kernel announces no change to them, so each use reads them,
//! except in a burst of uses.

use rustix::fs::{Mode, OFlags};
use softcm_cm_core::host::PortPolicy;
use softcm_os::descriptors::Hidden;
use softcm_sync::Mutex;
use std::time::{Duration, Instant};

const USUAL_HOP_LIMIT: u8 = 64;

/// Six system calls for each connection would be a third of its cost. So after this many reads, in
/// quick succession, a value is used again for as long as it is [`FRESH`].
const BURST: u32 = 32;
const FRESH: Duration = Duration::from_millis(1);

/// A file of `/proc/sys/net`, with one number or two.
struct Setting {
    /// Absent where it cannot be read.
    file: Option<Hidden>,
    last: Mutex<Option<Reading>>,
}

#[derive(Clone, Copy)]
struct Reading {
    numbers: [u16; 2],
    at: Instant,
    /// How many reads have come in quick succession.
    streak: u32,
}

impl Setting {
    fn open(name: &str) -> Self {
        let (path, flags) = (format!("/proc/sys/net/{name}"), OFlags::RDONLY | OFlags::CLOEXEC);
        let file = Hidden::open(|| rustix::fs::open(&path, flags, Mode::empty())).ok();
        Self { file, last: Mutex::new(None) }
    }

    fn read_at(&self, now: Instant) -> Option<[u16; 2]> {
        let mut last = self.last.lock();
        let streak = match *last {
            Some(last) if last.streak >= BURST && now - last.at < FRESH => {
                return Some(last.numbers);
            }
            Some(last) if now - last.at < 2 * FRESH => last.streak.saturating_add(1),
            _ => 1,
        };
        let mut bytes = [0; 32];
        let length = rustix::io::pread(self.file.as_ref()?, &mut bytes, 0).ok()?;
        let mut words = std::str::from_utf8(&bytes[..length]).ok()?.split_whitespace();
        let numbers = [words.next()?.parse().ok()?, words.next().unwrap_or("0").parse().ok()?];
        *last = Some(Reading { numbers, at: now, streak });
        Some(numbers)
    }

    fn hop_limit(&self) -> u8 {
        self.read_at(Instant::now())
            .and_then(|[limit, _]| limit.try_into().ok())
            .unwrap_or(USUAL_HOP_LIMIT)
    }
}

/// What every connection needs stays open, which makes a look one system call.
pub struct Settings {
    port_range: Setting,
    bind_v6_only: Setting,
    ipv4_ttl: Setting,
}

impl Settings {
    pub(crate) fn open() -> Self {
        Self {
            port_range: Setting::open("ipv4/ip_local_port_range"),
            bind_v6_only: Setting::open("ipv6/bindv6only"),
            ipv4_ttl: Setting::open("ipv4/ip_default_ttl"),
        }
    }

    pub fn port_policy(&self) -> PortPolicy {
        let now = Instant::now();
        let range = self.port_range.read_at(now).map(|[low, high]| low..=high);
        PortPolicy {
            ephemeral: range.unwrap_or(PortPolicy::default().ephemeral),
            bind_v6_only: self.bind_v6_only.read_at(now) == Some([1, 0]),
        }
    }

    pub(crate) fn ipv4_hop_limit(&self) -> u8 {
        self.ipv4_ttl.hop_limit()
    }

    pub(crate) fn ipv6_hop_limit(interface: &str) -> u8 {
        Setting::open(&format!("ipv6/conf/{interface}/hop_limit")).hop_limit()
    }
}

#[test]
fn a_change_is_seen_at_once_or_during_a_burst_within_a_millisecond() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("setting");
    std::fs::write(&path, "0").unwrap();
    let file = Hidden::open(|| rustix::fs::open(&path, OFlags::RDONLY, Mode::empty())).ok();
    let (setting, now) = (Setting { file, last: Mutex::new(None) }, Instant::now());
    for value in 1..=BURST as u16 + 1 {
        std::fs::write(&path, format!("{value}\t7\n")).unwrap();
        assert_eq!(setting.read_at(now), Some([value.min(BURST as u16), 7]));
    }
    assert_eq!(setting.read_at(now + FRESH), Some([BURST as u16 + 1, 7]));
}
