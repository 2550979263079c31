//! The IP and UDP headers around a packet, and the invariant CRC that covers them with it.

use std::net::{IpAddr, SocketAddr};

use super::headers::BASE_LEN;
use super::ip::{DONT_FRAGMENT, IPV4_LEN, IPV6_LEN, Ip};
use super::{CRC_LEN, MAX_PACKET, PORT};

const UDP_LEN: usize = 8;
const HOP_LIMIT: u8 = 64;
/// The CRC covers these ones in place of InfiniBand's local route header, which RoCE lacks.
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

    #[inline]
    fn ip(&self, identification: u16) -> Ip {
        let (source, destination) = (self.source.ip(), self.destination);
        Ip {
            source,
            destination,
            hop_limit: HOP_LIMIT,
            traffic_class: 0,
            flow_label: 0,
            identification,
        }
    }

    #[inline]
    fn udp(&self, udp_length: u16, checksum: u16) -> [[u8; 2]; 4] {
        [self.source.port(), PORT, udp_length, checksum].map(u16::to_be_bytes)
    }

    /// Writes the IP and UDP headers for a packet of `length` bytes, with ones in the fields that
    /// routers may change. Returns how long they are.
    #[inline]
    fn invariant_headers(&self, identification: u16, length: usize, into: &mut [u8]) -> usize {
        let udp_length = (UDP_LEN + length) as u16;
        let ip = Ip { hop_limit: !0, traffic_class: !0, flow_label: !0, ..self.ip(identification) };
        ip.write_with_checksum(udp_length, !0, into);
        into[ip.length()..][..UDP_LEN].copy_from_slice(self.udp(udp_length, !0).as_flattened());
        ip.length() + UDP_LEN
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
        let (ip, udp_length) = (self.ip(0), (UDP_LEN + packet.len()) as u16);
        let mut bytes = vec![0; ip.length()];
        ip.write(udp_length, &mut bytes);
        // RoCEv2 does without UDP's checksum.
        bytes.extend(self.udp(udp_length, 0).as_flattened());
        bytes.extend(packet);
        bytes
    }
}
