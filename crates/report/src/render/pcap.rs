//! A trace's messages as the RoCEv2 frames that would have carried them.

use std::net::IpAddr;
use std::time::Duration;

use pcap_file::Endianness;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};
use softcm_lab::trace::Trace;
use softcm_wire::roce::{Flow, Headers, Packet};

use super::sides::{Connections, Side};

const SOURCE_PORT: u16 = 49152;
const IN_MEMORY: &str = "writing a header or a frame of one MAD to memory cannot fail";

/// A capture file. A message that a fault dropped is in it, as it would be at its sender.
pub fn pcap(trace: &Trace) -> Vec<u8> {
    let header = PcapHeader { endianness: Endianness::Little, ..PcapHeader::default() };
    let mut file = PcapWriter::with_header(Vec::new(), header).expect(IN_MEMORY);
    let connections = Connections::of(trace);
    let transmissions = (trace.records.iter().enumerate())
        .filter_map(|(index, record)| Some((record.time, connections.transmissions.get(&index)?)));
    for (sequence, (time, transmission)) in (0u32..).zip(transmissions) {
        let packet = Packet { headers: Headers::management(sequence), payload: transmission.bytes };
        let frame = frame(transmission.from.side, connections.route(transmission.from), &packet);
        let time = trace.header.start_unix.saturating_add(time.saturating_sub(trace.header.start));
        // The format has 32 bits for the seconds.
        let time = Duration::from_micros(time % (1_000_000 << 32));
        let frame = PcapPacket::new(time, frame.len() as u32, frame).expect("the time fits");
        file.write_packet(&frame).expect(IN_MEMORY);
    }
    file.into_inner()
}

fn frame(from: Side, (source, destination): (IpAddr, IpAddr), packet: &Packet<'_>) -> Vec<u8> {
    let flow = Flow { source: (source, SOURCE_PORT).into(), destination };
    let datagram = flow.datagram(&packet.to_bytes(&flow, 0));
    let ether_type: u16 = if datagram[0] >> 4 == 4 { 0x0800 } else { 0x86dd };
    let mac = |side: Side| [2, 0, 0, 0, 0, 1 + side as u8];
    [&mac(from.other())[..], &mac(from), &ether_type.to_be_bytes(), &datagram].concat()
}
