//! Any UDP payload is a packet or an error. A packet survives being written again, and does not
//! survive a change to its payload.

#![no_main]

use softcm_wire::roce::{CRC_LEN, Flow, Packet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The base transport header, which sealing needs.
const SHORTEST: usize = 12 + CRC_LEN;

libfuzzer_sys::fuzz_target!(|input: (bool, u16, &[u8])| {
    let (is_ipv6, identification, bytes) = input;
    let host: IpAddr =
        if is_ipv6 { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() };
    let flow = Flow { source: (host, 49152).into(), destination: host };
    let _ = Packet::parse(&flow, bytes);

    // A fuzzer would not find the CRC.
    let mut sealed = bytes.to_vec();
    sealed.resize(bytes.len().max(SHORTEST), 0);
    flow.seal(identification, &mut sealed);
    let Ok(packet) = Packet::parse(&flow, &sealed) else { return };
    let mut written = packet.to_bytes(&flow, identification);
    assert_eq!(Packet::parse(&flow, &written), Ok(packet));

    // Over IPv4, some other identification can explain a change.
    if is_ipv6 && !packet.payload.is_empty() {
        let last = written.len() - CRC_LEN - 1;
        written[last] ^= 1;
        assert!(Packet::parse(&flow, &written).is_err());
    }
});
