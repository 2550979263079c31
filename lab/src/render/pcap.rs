//! A trace's messages as the RoCEv2 frames that would have carried them.

use std::net::IpAddr;

use super::sides::{Connections, Side};
use crate::trace::Trace;

const ROCE_PORT: u16 = 4791;
const SOURCE_PORT: u16 = 49152;
const UDP: u8 = 17;
const HOP_LIMIT: u8 = 64;
const CRC_LEN: usize = 4;
/// Base transport header: an unreliable datagram in the default partition, for QP 1.
const BASE_HEADER: [u8; 8] = [0x64, 0, 0xff, 0xff, 0, 0, 0, 1];
/// Datagram header: QP 1's well-known key, and the sending QP.
const DATAGRAM_HEADER: [u8; 8] = [0x80, 1, 0, 0, 0, 0, 0, 1];

/// A capture file. A message that a fault dropped is in it, as it would be at its sender.
pub fn pcap(trace: &Trace) -> Vec<u8> {
    // Magic number, version 2.4, two unused words, the longest frame, Ethernet.
    let mut file = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 65535, 1].map(u32::to_le_bytes).concat();
    let connections = Connections::of(trace);
    let passages = (trace.records.iter().enumerate())
        .filter_map(|(index, record)| Some((record.time, connections.passages.get(&index)?)));
    for (sequence, (time, passage)) in (0u32..).zip(passages) {
        let sequence = (sequence & 0xff_ffff).to_be_bytes();
        let transport = [&BASE_HEADER, &sequence[..], &DATAGRAM_HEADER, passage.bytes].concat();
        let frame = frame(passage.from.side, connections.route(passage.from), &transport);
        let time = trace.header.start_unix.saturating_add(time.saturating_sub(trace.header.start));
        let (seconds, micros, len) = (time / 1_000_000, time % 1_000_000, frame.len() as u32);
        file.extend([seconds as u32, micros as u32, len, len].map(u32::to_le_bytes).concat());
        file.extend(frame);
    }
    file
}

fn frame(from: Side, (source, destination): (IpAddr, IpAddr), transport: &[u8]) -> Vec<u8> {
    let udp_len = (8 + transport.len() + CRC_LEN) as u16;
    // Each header comes with the bits that routers may change, which the invariant CRC reads as ones.
    let (ether_type, ip, variant): (u16, Vec<u8>, &[(usize, u8)]) = match (source, destination) {
        (IpAddr::V4(source), IpAddr::V4(destination)) => {
            let [high, low] = (20 + udp_len).to_be_bytes();
            let start = [0x45, 0, high, low, 0, 0, 0x40, 0, HOP_LIMIT, UDP, 0, 0];
            let mut ip = [&start[..], &source.octets(), &destination.octets()].concat();
            let checksum = checksum(&ip);
            ip[10..12].copy_from_slice(&checksum.to_be_bytes());
            (0x0800, ip, &[(1, 0xff), (8, 0xff), (10, 0xff), (11, 0xff)])
        }
        _ => {
            let [high, low] = udp_len.to_be_bytes();
            let start = [0x60, 0, 0, 0, high, low, UDP, HOP_LIMIT];
            let ip = [&start[..], &octets(source), &octets(destination)].concat();
            (0x86dd, ip, &[(0, 0x0f), (1, 0xff), (2, 0xff), (3, 0xff), (7, 0xff)])
        }
    };
    let udp = [SOURCE_PORT, ROCE_PORT, udp_len, 0].map(u16::to_be_bytes).concat();
    let packet = [&ip, &udp, transport].concat();

    let mut masked = packet.clone();
    let udp_checksum_and_congestion_bits = [6, 7, 12].map(|at| (ip.len() + at, 0xff));
    for (at, ones) in variant.iter().chain(&udp_checksum_and_congestion_bits) {
        masked[*at] |= ones;
    }
    let crc = crc32fast::hash(&[&[0xff; 8], &masked[..]].concat());

    let mac = |side: Side| [2, 0, 0, 0, 0, 1 + side as u8];
    [&mac(from.other())[..], &mac(from), &ether_type.to_be_bytes(), &packet, &crc.to_le_bytes()]
        .concat()
}

fn octets(address: IpAddr) -> [u8; 16] {
    softcm_wire::cm::Gid::from(address).0
}

fn checksum(header: &[u8]) -> u16 {
    let words = header.as_chunks().0.iter().map(|&word| u32::from(u16::from_be_bytes(word)));
    !(words.sum::<u32>() % 0xffff) as u16
}
