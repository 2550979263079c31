//! A trace's messages as the RoCEv2 frames that would have carried them.

use std::net::IpAddr;

use softcm_wire::roce::{Flow, Headers, Packet};

use super::sides::{Connections, Side};
use crate::trace::Trace;

const SOURCE_PORT: u16 = 49152;

/// A capture file. A message that a fault dropped is in it, as it would be at its sender.
pub fn pcap(trace: &Trace) -> Vec<u8> {
    // Magic number, version 2.4, two unused words, the longest frame, Ethernet.
    let mut file = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 65535, 1].map(u32::to_le_bytes).concat();
    let connections = Connections::of(trace);
    let passages = (trace.records.iter().enumerate())
        .filter_map(|(index, record)| Some((record.time, connections.passages.get(&index)?)));
    for (sequence, (time, passage)) in (0u32..).zip(passages) {
        let packet = Packet { headers: Headers::management(sequence), payload: passage.bytes };
        let frame = frame(passage.from.side, connections.route(passage.from), &packet);
        let time = trace.header.start_unix.saturating_add(time.saturating_sub(trace.header.start));
        let (seconds, micros, len) = (time / 1_000_000, time % 1_000_000, frame.len() as u32);
        file.extend([seconds as u32, micros as u32, len, len].map(u32::to_le_bytes).concat());
        file.extend(frame);
    }
    file
}

fn frame(from: Side, (source, destination): (IpAddr, IpAddr), packet: &Packet<'_>) -> Vec<u8> {
    let flow = Flow { source: (source, SOURCE_PORT).into(), destination };
    let datagram = flow.datagram(&packet.to_bytes(&flow, 0));
    let ether_type: u16 = if datagram[0] >> 4 == 4 { 0x0800 } else { 0x86dd };
    let mac = |side: Side| [2, 0, 0, 0, 0, 1 + side as u8];
    [&mac(from.other())[..], &mac(from), &ether_type.to_be_bytes(), &datagram].concat()
}
