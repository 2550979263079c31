//! Connection messages against byte positions worked out from the specification's tables.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softcm_wire::cm::*;

/// A datagram that is zero but for its preamble, its attribute and `runs` at body offsets.
fn datagram(attribute: u8, modifier: u32, runs: &[(usize, &[u8])]) -> MadBytes {
    let mut bytes = [0; MAD_LEN];
    bytes[..4].copy_from_slice(&[1, 7, 2, 3]);
    bytes[15] = 9;
    bytes[17] = attribute;
    bytes[20..24].copy_from_slice(&modifier.to_be_bytes());
    for (offset, run) in runs {
        bytes[24 + offset..][..run.len()].copy_from_slice(run);
    }
    bytes
}

#[track_caller]
fn assert_encodes(message: impl Into<Message>, bytes: MadBytes) {
    let mad = Mad::new(9, message);
    assert_eq!(mad.to_bytes(), bytes);
    assert_eq!(Mad::parse(&bytes), Ok(mad));
}

const ECE: Ece = Ece { vendor_id: 0xa1_a2a3, options: 0xf0f1 };

#[test]
fn request() {
    let request = Req {
        local_id: CommId(0x0102_0304),
        service_id: ServiceId::new(0x106, 7174),
        ca_guid: 0x1112_1314_1516_1718,
        qp_num: 0x21_2223,
        responder_resources: 4,
        initiator_depth: 8,
        remote_response_timeout: 20,
        transport: Transport::Uc,
        flow_control: true,
        starting_psn: 0x31_3233,
        local_response_timeout: 19,
        retry_count: 5,
        pkey: 0xffff,
        path_mtu: 3,
        rnr_retry_count: 6,
        max_cm_retries: 15,
        srq: true,
        path: Path {
            local_gid: Gid([0x41; 16]),
            remote_gid: Gid([0x42; 16]),
            flow_label: 0xabcde,
            packet_rate: 3,
            hop_limit: 64,
            service_level: 2,
            subnet_local: true,
            ack_timeout: 17,
            ..Path::default()
        },
        private_data: [0x55; 92],
        ece: ECE,
        ..Req::default()
    };
    let bytes = datagram(
        0x10,
        0xf0f1,
        &[
            (0, &[1, 2, 3, 4, 0, 0xa1, 0xa2, 0xa3, 0, 0, 0, 0, 0x01, 0x06, 0x1c, 0x06]),
            (16, &[0x11, 0x12, 0x13, 0x14, 0x15, 0x16, 0x17, 0x18]),
            (32, &[0x21, 0x22, 0x23, 4, 0, 0, 0, 8, 0, 0, 0, 0xa3, 0x31, 0x32, 0x33, 0x9d]),
            (48, &[0xff, 0xff, 0x36, 0xf8]),
            (56, &[0x41; 16]),
            (72, &[0x42; 16]),
            (88, &[0xab, 0xcd, 0xe0, 3, 0, 64, 0x28, 0x88]),
            (140, &[0x55; 92]),
        ],
    );
    assert_encodes(request, bytes);
}

#[test]
fn replies_scatter_the_vendor_id() {
    let reply = Rep { qp_num: 1, starting_psn: 2, ece: ECE, srq: true, ..Rep::default() };
    let body = [0, 0, 1, 0xa1, 0, 0, 0, 0xa2, 0, 0, 2, 0xa3, 0, 0, 0, 0x10];
    assert_encodes(reply, datagram(0x13, 0xf0f1, &[(12, &body)]));

    let reply = SidrRep { status: SidrStatus::REJECTED, qp_num: 5, ece: ECE, ..SidrRep::default() };
    assert_encodes(reply, datagram(0x18, 0xf0f1, &[(4, &[2, 0, 0xa1, 0xa2, 0, 0, 5, 0xa3])]));
}

#[test]
fn rejection_and_receipt() {
    let reason = RejectReason::CONSUMER;
    let rejection = Rej { subject: Subject::REP, info_len: 8, reason, ..Rej::default() };
    assert_encodes(rejection, datagram(0x12, 0, &[(8, &[0x40, 0x10, 0, 28])]));

    let receipt = Mra { subject: Subject::REP, service_timeout: 24, ..Mra::default() };
    assert_encodes(receipt, datagram(0x11, 0, &[(8, &[0x40, 0xc0])]));
}

#[test]
fn ipv4_addresses_are_right_aligned() {
    let header = IpHeader {
        source: [10, 0, 0, 1].into(),
        source_port: 0x1234,
        destination: [10, 0, 0, 2].into(),
    };
    let mut bytes = [0; 36];
    bytes[1..4].copy_from_slice(&[0x40, 0x12, 0x34]);
    bytes[16..20].copy_from_slice(&[10, 0, 0, 1]);
    bytes[32..].copy_from_slice(&[10, 0, 0, 2]);
    assert_eq!(header.to_bytes(), bytes);
    assert_eq!(IpHeader::parse(&bytes), Some(header));
    assert_eq!(IpHeader::parse(&bytes[..35]), None);
}

#[test]
fn foreign_bytes_are_refused() {
    assert_eq!(Mad::parse(&[0; 255]), Err(ParseError::Length(255)));
    assert_eq!(Mad::parse(&[0; 256]), Err(ParseError::Preamble([0; 4])));
    assert_eq!(Mad::parse(&datagram(0x19, 0, &[])), Err(ParseError::Attribute(0x19)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_body_parses_and_survives_a_round_trip(
        attribute in 0x10u8..=0x18,
        modifier: u32,
        body in prop::collection::vec(any::<u8>(), 232),
    ) {
        let mad = Mad::parse(&datagram(attribute, modifier, &[(0, &body)])).unwrap();
        prop_assert!(body.ends_with(mad.message.private_data()));
        prop_assert_eq!(Mad::parse(&mad.to_bytes()), Ok(mad));
    }
}
