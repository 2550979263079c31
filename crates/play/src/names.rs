//! The names that stand for channels, addresses and QP numbers, in steps and in answers.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use softcm_cm_core::{Address, Gid};

use crate::arguments::{Parsed, number, one_of, quoted};

pub(crate) const DEVICE: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 18, 0, 1));
pub(crate) const DEVICE_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0xfd18, 0, 0, 0, 0, 0, 0, 1));
pub(crate) const GROUPS: [(&str, IpAddr); 2] = [
    ("group1", IpAddr::V4(Ipv4Addr::new(239, 1, 2, 3))),
    ("group2", IpAddr::V6(Ipv6Addr::new(0xff0e, 0, 0, 0, 0, 1, 2, 3))),
];
const HOSTS: [(&str, IpAddr); 8] = [
    ("dev", DEVICE),
    ("dev6", DEVICE_V6),
    ("any", IpAddr::V4(Ipv4Addr::UNSPECIFIED)),
    ("any6", IpAddr::V6(Ipv6Addr::UNSPECIFIED)),
    ("foreign", IpAddr::V4(Ipv4Addr::new(198, 19, 255, 1))),
    ("unscoped6", IpAddr::V6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1))),
    GROUPS[0],
    GROUPS[1],
];

pub(crate) const CHANNELS: [(&str, usize); 4] = [("A", 0), ("B", 1), ("C", 2), ("D", 3)];

/// Port 1 of a sequence is the one after this.
const PORT_BASE: u16 = 7000;
const LAST_PORT: u16 = 7;
/// Added to a step's QP number, because an event with QP number zero shows none.
pub(crate) const QP_BASE: u32 = 1000;
const MULTICAST_QP: u32 = 0xff_ffff;
const LONGEST_ID: usize = 15;

pub(crate) fn id(word: &str) -> Parsed<String> {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if is_plain && word.starts_with(|c: char| c.is_ascii_lowercase()) && word.len() <= LONGEST_ID {
        return Ok(word.to_owned());
    }
    let rule = format!("up to {LONGEST_ID} letters, digits, _ or -, the first from a to z");
    Err(format!("{} is not an id: {rule}", quoted(word)))
}

pub(crate) fn channel(word: &str) -> Parsed<usize> {
    one_of(word, &CHANNELS).map_err(|cause| format!("channel {cause}"))
}

/// `HOST` or `HOST:PORT`.
pub(crate) fn address(word: &str) -> Parsed<Address> {
    let (host, port) = word.split_once(':').unwrap_or((word, "0"));
    let host = one_of(host, &HOSTS).map_err(|cause| format!("host {cause}"))?;
    let port = number(port, LAST_PORT).map_err(|cause| format!("port {cause}"))?;
    Ok((host, if port == 0 { 0 } else { PORT_BASE + port }).into())
}

fn host_name(gid: Gid) -> &'static str {
    HOSTS.iter().find(|&&(_, host)| Gid::from(host) == gid).map_or("other", |&(name, _)| name)
}

pub(crate) fn of_gid(gid: [u8; 16]) -> &'static str {
    if gid == [0; 16] { "0" } else { host_name(Gid(gid)) }
}

pub(crate) fn of_address(address: Option<Address>) -> String {
    let (host, port) = match address {
        Some(Address::Ip(address)) => (host_name(address.ip().into()), address.port()),
        Some(Address::Ib(address)) => (of_gid(address.gid.0), address.service_id as u16),
        None => ("family0", 0),
    };
    match port.wrapping_sub(PORT_BASE) {
        _ if port == 0 => host.to_owned(),
        small @ 1..=LAST_PORT => format!("{host}:{small}"),
        _ => format!("{host}:ephemeral"),
    }
}

pub(crate) fn of_qp(number: u32) -> String {
    match number.checked_sub(QP_BASE) {
        Some(small) if number != MULTICAST_QP => small.to_string(),
        _ => format!("{number:#x}"),
    }
}
