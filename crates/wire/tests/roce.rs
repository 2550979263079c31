//! RoCEv2 packets against the specification's tables, and against what Linux sent.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softcm_wire::cm::{Kind, Mad};
use softcm_wire::roce::*;
use std::net::IpAddr;

/// A REQ over IPv4 and one over IPv6, captured from Soft-RoCE on Linux 6.12 from the IP header on.
const CAPTURED: &str = include_str!("samples/soft-roce-requests.hex");

fn flow(source: &str, destination: &str) -> Flow {
    Flow { source: source.parse().unwrap(), destination: destination.parse().unwrap() }
}

fn flows() -> [Flow; 2] {
    [flow("198.19.0.1:55410", "198.19.0.2"), flow("[fd19::1]:55410", "fd19::2")]
}

fn captured() -> impl Iterator<Item = (Flow, Vec<u8>)> {
    let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap();
    let decode = move |line: &str| line.as_bytes().chunks(2).map(byte).collect();
    flows().into_iter().zip(CAPTURED.lines().map(decode))
}

#[test]
fn linuxs_packets_pass_and_get_the_same_crc() {
    for ((flow, datagram), (start, identification)) in captured().zip([(28, 0xba94), (48, 0)]) {
        let bytes = &datagram[start..];
        let packet = Packet::parse(&flow, bytes).unwrap();
        let expected = Headers { ack_request: true, ..Headers::management(packet.headers.psn) };
        assert_eq!(packet.headers, expected);
        assert_eq!(Mad::parse(packet.payload).unwrap().message.kind(), Kind::Req);
        assert_eq!(packet.to_bytes(&flow, identification), bytes);

        let elsewhere = Flow { destination: IpAddr::from([198, 19, 0, 3]), ..flow };
        assert_eq!(Packet::parse(&elsewhere, bytes), Err(ParseError::Crc));
    }
}

#[test]
fn a_datagram_has_linuxs_headers() {
    for ((flow, mut datagram), start) in captured().zip([28, 48]) {
        if start == 28 {
            // An identification of zero, and the checksum that goes with it.
            datagram[4..6].fill(0);
            datagram[10..12].copy_from_slice(&[0xad, 0x8f]);
        }
        assert_eq!(flow.datagram(&datagram[start..]), datagram);
    }
}

#[test]
fn extension_headers_lie_where_the_specification_puts_them() {
    const ADDRESS_AND_KEY: [u8; 12] = [1, 2, 3, 4, 5, 6, 7, 8, 0xa1, 0xa2, 0xa3, 0xa4];
    const OPERAND: [u8; 8] = [0, 0, 0, 0, 0, 0, 0, 0xb1];
    const IMMEDIATE: [u8; 4] = [0xe1, 0xe2, 0xe3, 0xe4];
    let cases: [(u8, &[&[u8]]); 8] = [
        (0x01, &[]),
        (0x17, &[&[0xf1, 0xf2, 0xf3, 0xf4]]),
        (0x2b, &[&ADDRESS_AND_KEY, &[0, 1, 0, 0], &IMMEDIATE]),
        (0x0e, &[]),
        (0x0f, &[&[0x61, 0, 0xd1, 0xd2]]),
        (0x12, &[&[0x61, 0, 0xd1, 0xd2], &[0, 0, 0, 0, 0, 0, 0, 0xb2]]),
        (0x13, &[&ADDRESS_AND_KEY, &OPERAND, &[0, 0, 0, 0, 0, 0, 0, 0xc1]]),
        (0x65, &[&[0xd1, 0xd2, 0xd3, 0xd4, 0, 0x77, 0x88, 0x99], &IMMEDIATE]),
    ];
    for (opcode, extensions) in cases {
        let headers = Headers {
            solicited_event: true,
            ack_request: true,
            src_qp: 0x77_8899,
            q_key: 0xd1d2_d3d4,
            r_key: 0xa1a2_a3a4,
            virtual_address: 0x0102_0304_0506_0708,
            dma_length: 0x1_0000,
            swap_or_add_data: 0xb1,
            compare_data: 0xc1,
            syndrome: 0x61,
            msn: 0xd1d2,
            original_remote_data: 0xb2,
            immediate_data: 0xe1e2_e3e4,
            invalidate_r_key: 0xf1f2_f3f4,
            ..Headers::new(Opcode::from_raw(opcode).unwrap(), 0x11_2233, 0x44_5566)
        };
        let bytes = Packet { headers, payload: &[9] }.to_bytes(&flows()[0], 0);
        let base = [opcode, 0xb0, 0xff, 0xff, 0, 0x11, 0x22, 0x33, 0x80, 0x44, 0x55, 0x66];
        let expected = [&base[..], &extensions.concat(), &[9, 0, 0, 0]].concat();
        assert_eq!(bytes[..bytes.len() - CRC_LEN], expected, "opcode {opcode:#x}");
    }
}

#[test]
fn a_bad_packet_is_refused_for_its_reason() {
    let flow = &flows()[0];
    let sealed = |start: &[u8], length: usize| {
        let mut bytes = start.to_vec();
        bytes.resize(length, 0);
        flow.seal(0, &mut bytes);
        Packet::parse(flow, &bytes).map(drop)
    };
    assert_eq!(Packet::parse(flow, &[0; 15]), Err(ParseError::Length(15)));
    assert_eq!(sealed(&[4, 0, 0x7f, 0xff], 16), Ok(()), "a limited member of the partition");
    assert_eq!(sealed(&[4, 0, 0x80, 0x01], 16), Err(ParseError::Partition(0x8001)));
    assert_eq!(sealed(&[4, 1, 0xff, 0xff], 16), Err(ParseError::Version(1)));
    for opcode in [0x15, 0x2c, 0x60, 0x81, 0xa4] {
        assert_eq!(sealed(&[opcode, 0, 0xff, 0xff], 40), Err(ParseError::Opcode(opcode)));
    }
    // Too short for its RETH or its padding; unaligned; too long; an ACK with a payload.
    for (opcode, flags, length) in
        [(10, 0, 28), (4, 0x10, 16), (4, 0, 17), (4, 0, 4116), (17, 0, 24)]
    {
        assert_eq!(sealed(&[opcode, flags, 0xff, 0xff], length), Err(ParseError::Length(length)));
    }
}

fn valid_packet() -> impl Strategy<Value = (Flow, Vec<u8>)> {
    let opcodes: Vec<_> = (0..=255).filter_map(Opcode::from_raw).collect();
    let length = prop_oneof![0..8usize, 0..=MAX_PAYLOAD, Just(MAX_PAYLOAD)];
    (prop::sample::select(opcodes), any::<[u64; 3]>(), length, 0..2usize, any::<u16>()).prop_map(
        |(opcode, [address, operand, bits], length, family, identification)| {
            let headers = Headers {
                solicited_event: bits & 1 == 0,
                q_key: bits as u32,
                r_key: bits as u32,
                immediate_data: (bits >> 32) as u32,
                invalidate_r_key: (bits >> 32) as u32,
                virtual_address: address,
                swap_or_add_data: operand,
                original_remote_data: operand,
                ..Headers::new(opcode, address as u32, operand as u32)
            };
            let payload = vec![bits as u8; if opcode.has_payload() { length } else { 0 }];
            let flow = flows()[family];
            (flow, Packet { headers, payload: &payload }.to_bytes(&flow, identification))
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_packet_comes_back_whatever_its_identification((flow, bytes) in valid_packet(), guess: u16) {
        prop_assert!(bytes.len() <= MAX_PACKET);
        let again = Packet::parse_guessing(&flow, guess, &bytes).unwrap().to_bytes(&flow, 0);
        prop_assert_eq!(&again[..again.len() - CRC_LEN], &bytes[..bytes.len() - CRC_LEN]);
    }

    #[test]
    fn a_flipped_bit_is_noticed_unless_switches_may_flip_it(
        (flow, mut bytes) in valid_packet(),
        position: prop::sample::Index,
        bit in 0..8u8,
    ) {
        let position = position.index(bytes.len());
        bytes[position] ^= 1u8 << bit;
        prop_assert_eq!(Packet::parse(&flow, &bytes).is_ok(), position == 4);
    }

    #[test]
    fn no_bytes_make_the_parser_panic_or_overstep(
        mut bytes in prop::collection::vec(any::<u8>(), 0..80),
        plausible: bool,
    ) {
        let flow = flows()[0];
        if plausible && bytes.len() >= 16 {
            (bytes[0], bytes[1], bytes[2], bytes[3]) = (bytes[0] & 0x7f, bytes[1] & 0xf0, 255, 255);
            flow.seal(0, &mut bytes);
        }
        if let Ok(packet) = Packet::parse(&flow, &bytes) {
            prop_assert_eq!(packet.headers.packet_len(packet.payload.len()), bytes.len());
        }
    }
}
