//! The IP and UDP headers around a packet, and the invariant CRC that covers them with it.

use std::net::{IpAddr, SocketAddr};

use super::headers::BASE_LEN;
use super::{CRC_LEN, MAX_PACKET, PORT};
use crate::cm::Gid;

const UDP: u8 = 17;
const UDP_LEN: usize = 8;
const IPV4_LEN: usize = 20;
const IPV6_LEN: usize = 40;
const HOP_LIMIT: u8 = 64;
const DONT_FRAGMENT: u8 = 0x40;
/// Stands for InfiniBand's local route header.
const PREFIX_LEN: usize = 8;
/// The byte of the base transport header in which switches mark congestion.
const CONGESTION: usize = 4;

/// CRC-32's polynomial. Here the top bit of a word is the constant term.
const POLYNOMIAL: u32 = 0xedb8_8320;
const ONE: u32 = 1 << 31;

/// Entry `n` undoes what `n` more words of input do to a difference between two CRCs.
static REWIND: [u32; (IPV4_LEN + UDP_LEN + MAX_PACKET) / 4] = {
    let mut table = [ONE; (IPV4_LEN + UDP_LEN + MAX_PACKET) / 4];
    let (mut step, mut value) = (1, ONE);
    while step <= (table.len() - 1) * 32 {
        value = if value & ONE == 0 { value << 1 } else { (value ^ POLYNOMIAL) << 1 | 1 };
        table[step.div_ceil(32)] = value;
        step += 1;
    }
    table
};

fn multiply(left: u32, mut right: u32) -> u32 {
    let mut product = 0;
    for bit in (0..32).rev() {
        product ^= right & (left >> bit & 1).wrapping_neg();
        right = right >> 1 ^ POLYNOMIAL & (right & 1).wrapping_neg();
    }
    product
}

/// Where a packet comes from and goes to. It is IPv4 only if both addresses are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    pub source: SocketAddr,
    pub destination: IpAddr,
}

impl Flow {
    fn is_ipv4(&self) -> bool {
        self.source.is_ipv4() && self.destination.is_ipv4()
    }

    /// Writes the IP and UDP headers for a packet of `length` bytes, with ones in the fields that
    /// routers may change. Returns how long they are.
    #[inline]
    fn invariant_headers(&self, identification: u16, length: usize, into: &mut [u8]) -> usize {
        let udp_length = (UDP_LEN + length) as u16;
        let ip_length = match (self.source.ip(), self.destination) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => {
                into[..2].copy_from_slice(&[0x45, 0xff]);
                into[2..4].copy_from_slice(&udp_length.wrapping_add(IPV4_LEN as u16).to_be_bytes());
                into[4..6].copy_from_slice(&identification.to_be_bytes());
                into[6..12].copy_from_slice(&[DONT_FRAGMENT, 0, 0xff, UDP, 0xff, 0xff]);
                into[12..16].copy_from_slice(&source.octets());
                into[16..20].copy_from_slice(&destination.octets());
                IPV4_LEN
            }
            (source, destination) => {
                let [high, low] = udp_length.to_be_bytes();
                into[..8].copy_from_slice(&[0x6f, 0xff, 0xff, 0xff, high, low, UDP, 0xff]);
                into[8..24].copy_from_slice(&Gid::from(source).0);
                into[24..40].copy_from_slice(&Gid::from(destination).0);
                IPV6_LEN
            }
        };
        let udp = [self.source.port(), PORT, udp_length, 0xffff].map(u16::to_be_bytes);
        into[ip_length..][..UDP_LEN].copy_from_slice(udp.as_flattened());
        ip_length + UDP_LEN
    }

    /// `covered` is a packet without its CRC, and holds a base transport header at least.
    #[inline]
    fn crc(&self, identification: u16, covered: &[u8]) -> u32 {
        let mut start = [0xff; PREFIX_LEN + IPV6_LEN + UDP_LEN + BASE_LEN];
        let length = covered.len() + CRC_LEN;
        let base =
            PREFIX_LEN + self.invariant_headers(identification, length, &mut start[PREFIX_LEN..]);
        start[base..base + BASE_LEN].copy_from_slice(&covered[..BASE_LEN]);
        start[base + CONGESTION] = 0xff;
        let mut crc = crc32fast::Hasher::new();
        crc.update(&start[..base + BASE_LEN]);
        crc.update(&covered[BASE_LEN..]);
        crc.finalize()
    }

    /// Ends `packet` with its CRC, for an IPv4 header with this identification and "don't fragment".
    ///
    /// # Panics
    ///
    /// If `packet` has no room for a base transport header and a CRC.
    #[inline]
    pub fn seal(&self, identification: u16, packet: &mut [u8]) {
        let (covered, crc) = packet.split_at_mut(packet.len() - CRC_LEN);
        crc.copy_from_slice(&self.crc(identification, covered).to_le_bytes());
    }

    /// A UDP socket does not show the IPv4 identification or the "don't fragment" flag. A CRC is
    /// linear, so the difference that they made can be worked back to, and must lie in those 17
    /// bits alone. That leaves 15 bits of the check for IPv4.
    #[inline]
    pub(super) fn verify(&self, guess: u16, covered: &[u8], crc: u32) -> bool {
        const UNSEEN: u32 = u32::from_le_bytes([0xff, 0xff, DONT_FRAGMENT, 0]);
        let difference = self.crc(guess, covered) ^ crc;
        let words_from_identification = (IPV4_LEN - 4 + UDP_LEN + covered.len()) / 4;
        difference == 0
            || self.is_ipv4()
                && REWIND
                    .get(words_from_identification)
                    .is_some_and(|rewind| multiply(difference, *rewind) & !UNSEEN == 0)
    }

    /// The IP datagram around a packet that was sealed with identification 0.
    pub fn datagram(&self, packet: &[u8]) -> Vec<u8> {
        let mut bytes = vec![0; IPV6_LEN + UDP_LEN];
        let length = self.invariant_headers(0, packet.len(), &mut bytes);
        bytes.truncate(length);
        // RoCEv2 does without UDP's checksum.
        bytes[length - 2..].fill(0);
        if self.is_ipv4() {
            (bytes[1], bytes[8], bytes[10], bytes[11]) = (0, HOP_LIMIT, 0, 0);
            let words = bytes[..IPV4_LEN].as_chunks().0.iter();
            let sum: u32 = words.map(|word| u32::from(u16::from_be_bytes(*word))).sum();
            bytes[10..12].copy_from_slice(&(!(sum % 0xffff) as u16).to_be_bytes());
        } else {
            bytes[..4].copy_from_slice(&[0x60, 0, 0, 0]);
            bytes[7] = HOP_LIMIT;
        }
        bytes.extend(packet);
        bytes
    }
}
