//! Which hosts and rails a cluster has. Their addresses follow from that alone.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use super::HostName;

pub const MAX_HOSTS: usize = 128;
pub const MAX_RAILS: u8 = 8;
/// The last byte of the head's addresses. That of any other host is its number.
const HEAD_BYTE: u8 = 254;

/// The head has 0, and the other hosts count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostNumber(pub u8);

impl HostNumber {
    pub const HEAD: Self = Self(0);

    pub fn index(self) -> usize {
        self.0.into()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// Without the head.
    pub hosts: Vec<HostName>,
    pub rails: u8,
}

impl Plan {
    pub fn new(hosts: Vec<HostName>, rails: u8) -> Result<Self, String> {
        if hosts.len() > MAX_HOSTS {
            return Err(format!("a cluster has at most {MAX_HOSTS} hosts"));
        }
        for (count, host) in hosts.iter().enumerate() {
            let is_like = |other: &str| other.eq_ignore_ascii_case(host.as_str());
            if hosts[..count].iter().any(|earlier| is_like(earlier.as_str())) {
                return Err(format!("two hosts are named {host}"));
            } else if [HostName::HEAD.as_str(), "localhost", "one-way"].into_iter().any(is_like) {
                return Err(format!("a host cannot be named {host}, which has another meaning"));
            }
        }
        Ok(Self { hosts, rails })
    }

    /// The head comes first.
    pub fn all(&self) -> impl Iterator<Item = (HostNumber, HostName)> {
        (0..=u8::MAX)
            .map(HostNumber)
            .zip([HostName::HEAD].into_iter().chain(self.hosts.iter().copied()))
    }

    pub fn name_of(&self, host: HostNumber) -> Option<HostName> {
        self.all().nth(host.index()).map(|(_, name)| name)
    }

    pub fn number_of(&self, host: HostName) -> Result<HostNumber, String> {
        self.all().find(|(_, name)| *name == host).map(|(number, _)| number).ok_or_else(|| {
            let names: Vec<_> = self.hosts.iter().map(HostName::as_str).collect();
            format!("the cluster has no host {host}; it has {}", names.join(", "))
        })
    }

    pub fn place(&self, host: HostName, rail: u8) -> Result<Place, String> {
        match self.rails - 1 {
            last if rail <= last => Ok(Place { host: self.number_of(host)?, rail }),
            0 => Err(format!("the cluster has no rail {rail}, but only rail 0")),
            last => Err(format!("the cluster has no rail {rail}, but rails 0 to {last}")),
        }
    }
}

/// One host's interface on one rail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub host: HostNumber,
    pub rail: u8,
}

impl Place {
    fn last_byte(self) -> u8 {
        if self.host == HostNumber::HEAD { HEAD_BYTE } else { self.host.0 }
    }

    pub fn mac(self) -> [u8; 6] {
        [0x02, 0x77, 0, 0, self.rail, self.last_byte()]
    }

    pub fn ipv4(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 77, self.rail, self.last_byte())
    }

    pub fn ipv6(self) -> Ipv6Addr {
        Ipv6Addr::new(0xfd77, self.rail.into(), 0, 0, 0, 0, 0, self.last_byte().into())
    }

    /// The one that Linux would make from [`mac`](Self::mac).
    fn link_local(self) -> Ipv6Addr {
        let last = u16::from_be_bytes([self.rail, self.last_byte()]);
        Ipv6Addr::new(0xfe80, 0, 0, 0, 0x77, 0xff, 0xfe00, last)
    }

    /// Each with the length of its prefix.
    pub fn addresses(self) -> [(IpAddr, u8); 3] {
        [(self.ipv4().into(), 24), (self.ipv6().into(), 64), (self.link_local().into(), 64)]
    }

    /// Whose address this would be in a cluster that is large enough.
    pub fn of(address: IpAddr) -> Option<Self> {
        let address = address.to_canonical();
        let (rail, last) = match address {
            IpAddr::V4(ip) => (ip.octets()[2], ip.octets()[3]),
            IpAddr::V6(ip) if ip.is_unicast_link_local() => (ip.octets()[14], ip.octets()[15]),
            IpAddr::V6(ip) => (ip.octets()[3], ip.octets()[15]),
        };
        let place = Self { host: HostNumber(if last == HEAD_BYTE { 0 } else { last }), rail };
        let is_possible = rail < MAX_RAILS && place.host.index() <= MAX_HOSTS;
        (is_possible && place.addresses().iter().any(|(own, _)| *own == address)).then_some(place)
    }
}

#[test]
fn every_address_leads_back_to_its_place_and_no_other_leads_anywhere() {
    for (host, rail) in
        (0..=MAX_HOSTS as u8).flat_map(|host| (0..MAX_RAILS).map(move |rail| (host, rail)))
    {
        let place = Place { host: HostNumber(host), rail };
        assert_eq!(place.addresses().map(|(address, _)| Place::of(address)), [Some(place); 3]);
    }
    for stranger in ["10.77.0.0", "10.77.0.200", "10.77.8.1", "10.78.0.1", "fe80::1", "224.0.0.1"] {
        assert_eq!(Place::of(stranger.parse().unwrap()), None, "{stranger}");
    }
}
