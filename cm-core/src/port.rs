//! Who may share a port. Claims are plain data, so that processes can compare theirs.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use softcm_wire::cm::Gid;

use crate::address::Family;
use crate::{Address, DeviceId, Errno, PortSpace};

pub(crate) mod flag {
    pub(crate) const REUSE: u8 = 1;
    pub(crate) const FAMILY_ONLY: u8 = 1 << 1;
    pub(crate) const LISTENING: u8 = 1 << 2;
    /// The port is being picked for the id, under a stricter rule than for a chosen one.
    pub(crate) const EPHEMERAL: u8 = 1 << 3;
    /// The id holds the port already and only updates its details.
    pub(crate) const ALREADY_HELD: u8 = 1 << 4;
    pub(super) const HAS_DEVICE: u8 = 1 << 5;
}

/// An id's hold on a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PortClaim {
    space: u16,
    port: u16,
    remote_port: u16,
    family: u8,
    flags: u8,
    link: u32,
    device: u32,
    /// A GID, or zero for a wildcard.
    local: u128,
    remote: u128,
}

/// How well a listener matches a request. The request goes to the greatest match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Welcome {
    /// It has the port, but for another address, so the request is rejected with reason 28.
    PortOnly,
    /// It listens on that address, or on a wildcard that covers it.
    Address,
}

fn bits(address: &Address) -> u128 {
    if address.is_wildcard() { 0 } else { u128::from_be_bytes(address.gid().0) }
}

impl PortClaim {
    /// How many words [`to_words`](Self::to_words) gives.
    pub const WORDS: usize = 6;

    pub(crate) fn new(
        space: PortSpace,
        source: &Address,
        destination: &Address,
        device: Option<DeviceId>,
        flags: u8,
    ) -> Self {
        Self {
            space: space as u16,
            port: source.port(),
            remote_port: destination.port(),
            family: source.family() as u8,
            flags: if device.is_some() { flags | flag::HAS_DEVICE } else { flags },
            link: source.link().unwrap_or(0),
            device: device.map_or(0, |device| device.0),
            local: bits(source),
            remote: bits(destination),
        }
    }

    /// The value of the [`PortSpace`].
    pub fn space(&self) -> u16 {
        self.space
    }

    /// In host byte order.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// `None` for `AF_IB`.
    pub fn address(&self) -> Option<SocketAddr> {
        let ip: IpAddr = match self.family {
            4 => (self.local as u32).to_be_bytes().into(),
            6 => Ipv6Addr::from(self.local).into(),
            _ => return None,
        };
        Some((ip, self.port).into())
    }

    /// The claim is void once this device is unplugged.
    pub fn device(&self) -> Option<DeviceId> {
        self.has(flag::HAS_DEVICE).then_some(DeviceId(self.device))
    }

    /// Whether the id takes requests.
    pub fn is_listening(&self) -> bool {
        self.has(flag::LISTENING)
    }

    fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// Why this new claim cannot stand beside `held`, if it cannot.
    pub fn conflicts(&self, held: &Self) -> Option<Errno> {
        if (self.space, self.port) != (held.space, held.port) || self.has(flag::ALREADY_HELD) {
            return None;
        }
        let both = |flag| self.has(flag) && held.has(flag);
        let has_wildcard = self.local == 0 || held.local == 0;
        let same_address =
            (self.family, self.local, self.link) == (held.family, held.local, held.link);

        if self.has(flag::EPHEMERAL) {
            let differ = |ours: u128, theirs: u128| ours != 0 && theirs != 0 && ours != theirs;
            let distinct = (!has_wildcard && !same_address)
                || differ(self.remote, held.remote)
                || differ(self.remote_port.into(), held.remote_port.into());
            (!distinct).then_some(Errno::EADDRNOTAVAIL)
        } else if both(flag::REUSE) || (both(flag::FAMILY_ONLY) && self.family != held.family) {
            None
        } else if has_wildcard {
            Some(Errno::EADDRNOTAVAIL)
        } else {
            same_address.then_some(Errno::EADDRINUSE)
        }
    }

    /// Whether this claim's id would see a request for `destination` that arrives on `device`.
    pub fn welcome(
        &self,
        device: DeviceId,
        space: PortSpace,
        destination: SocketAddr,
    ) -> Option<Welcome> {
        if !self.is_listening()
            || (self.space, self.port) != (space as u16, destination.port())
            || self.device().is_some_and(|own| own != device)
        {
            return None;
        }
        let ip = destination.ip();
        let suits = if self.family == Family::of(ip) as u8 {
            self.local == 0 || self.local == u128::from_be_bytes(Gid::from(ip).0)
        } else {
            self.family == Family::Ib as u8 || (self.local == 0 && !self.has(flag::FAMILY_ONLY))
        };
        Some(if suits { Welcome::Address } else { Welcome::PortOnly })
    }

    /// For storing in shared memory.
    pub fn to_words(&self) -> [u64; Self::WORDS] {
        [
            u64::from(self.space)
                | u64::from(self.port) << 16
                | u64::from(self.remote_port) << 32
                | u64::from(self.family) << 48
                | u64::from(self.flags) << 56,
            u64::from(self.link) | u64::from(self.device) << 32,
            self.local as u64,
            (self.local >> 64) as u64,
            self.remote as u64,
            (self.remote >> 64) as u64,
        ]
    }

    /// Accepts any words, since another process may have written them.
    pub fn from_words(words: [u64; Self::WORDS]) -> Self {
        let wide = |low: u64, high: u64| u128::from(low) | u128::from(high) << 64;
        Self {
            space: words[0] as u16,
            port: (words[0] >> 16) as u16,
            remote_port: (words[0] >> 32) as u16,
            family: (words[0] >> 48) as u8,
            flags: (words[0] >> 56) as u8,
            link: words[1] as u32,
            device: (words[1] >> 32) as u32,
            local: wide(words[2], words[3]),
            remote: wide(words[4], words[5]),
        }
    }
}
