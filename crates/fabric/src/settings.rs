//! The namespace's `sysctl` values. The kernel announces no change to them, so each use reads them.

use rustix::fs::{Mode, OFlags};
use softcm_cm_core::host::PortPolicy;
use softcm_os::descriptors::Hidden;

const USUAL_HOP_LIMIT: u8 = 64;

/// A file of `/proc/sys/net`, absent where that cannot be read.
struct Setting(Option<Hidden>);

impl Setting {
    fn open(name: &str) -> Self {
        let (path, flags) = (format!("/proc/sys/net/{name}"), OFlags::RDONLY | OFlags::CLOEXEC);
        Self(Hidden::open(|| rustix::fs::open(&path, flags, Mode::empty())).ok())
    }

    fn read<const N: usize>(&self) -> Option<[u16; N]> {
        let mut bytes = [0; 32];
        let length = rustix::io::pread(self.0.as_ref()?, &mut bytes, 0).ok()?;
        let mut words = std::str::from_utf8(&bytes[..length]).ok()?.split_whitespace();
        let mut numbers = [0; N];
        for number in &mut numbers {
            *number = words.next()?.parse().ok()?;
        }
        Some(numbers)
    }

    fn hop_limit(&self) -> u8 {
        self.read().and_then(|[limit]| limit.try_into().ok()).unwrap_or(USUAL_HOP_LIMIT)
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
        let range = self.port_range.read().map(|[low, high]| low..=high);
        PortPolicy {
            ephemeral: range.unwrap_or(PortPolicy::default().ephemeral),
            bind_v6_only: self.bind_v6_only.read() == Some([1]),
        }
    }

    pub(crate) fn ipv4_hop_limit(&self) -> u8 {
        self.ipv4_ttl.hop_limit()
    }

    pub(crate) fn ipv6_hop_limit(interface: &str) -> u8 {
        Setting::open(&format!("ipv6/conf/{interface}/hop_limit")).hop_limit()
    }
}
