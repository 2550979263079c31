//! Unreliable connections and datagrams.

use softcm_verbs_rig::*;

#[test]
fn an_unreliable_connection_sends_and_writes() {
    on_sound_wires(|pair| {
        let (qa, qb) = pair.connect(QpType::UC);
        let Pair { a, b, .. } = &*pair;
        let bytes = a.fill((0, 60_000), 1);
        b.post_recv(qb, 3, (0, 60_000));
        a.send(qa, 1, (0, 60_000));
        a.post(qa, a.request(2, WrOpcode::Write, (0, 60_000), b.target(100_000)));
        pair.settle();
        assert_eq!(pair.a.outcomes(), [(1, Success), (2, Success)]);
        assert_eq!(pair.b.outcomes(), [(3, Success)]);
        assert!(pair.b.bytes((0, 60_000)) == bytes && pair.b.bytes((100_000, 60_000)) == bytes);
    });
}

#[test]
fn a_lost_packet_costs_its_message_and_no_other() {
    for lost in 0..3 {
        let pair = Pair::new(Wire::Remote);
        let (qa, qb) = pair.connect(QpType::UC);
        let Pair { a, b, .. } = &pair;
        b.post_recv(qb, 1, (0, 3000));
        a.send(qa, 0, (5000, 3000));
        let bytes = a.fill((0, 2500), 1);
        a.send(qa, 0, (0, 2500));
        let mut packets = a.take_sent();
        packets.remove(lost);
        b.receive(&packets);
        let [received] = b.completions()[..] else { panic!("one receive") };
        assert_eq!((received.wr_id, received.byte_len, b.bytes((0, 2500))), (1, 2500, bytes));
        assert_eq!(b.incidents(), [Incident::OutOfSequence]);
    }
}

#[test]
fn an_unreliable_connection_drops_what_it_cannot_take() {
    on_sound_wires(|pair| {
        let (qa, qb) = pair.connect(QpType::UC);
        let Pair { a, b, .. } = &*pair;
        a.fill((0, 3000), 1);
        a.send(qa, 1, (0, 3000));
        let stale = Target::Memory { address: BASE, key: b.key ^ 1 };
        a.post(qa, a.request(2, WrOpcode::Write, (0, 3000), stale));
        pair.settle();
        assert_eq!(pair.a.outcomes(), [(1, Success), (2, Success)]);
        assert_eq!(pair.b.incidents(), [Incident::NoReceive, Incident::AccessError]);
        assert!(pair.b.is_untouched() && pair.b.state(qb) == QpState::Rts);
    });
}

fn datagram(side: &Side, address: &ibv_ah_attr, qp: Qpn, qkey: u32, length: usize) -> SendRequest {
    let ah = side.engine().create_ah(side.pd, address).unwrap();
    side.request(1, WrOpcode::Send, (0, length), Target::Datagram { ah, qp, qkey })
}

#[test]
fn a_datagram_arrives_behind_its_network_header() {
    on_sound_wires(|pair| {
        let (qa, qb) = pair.connect(QpType::UD);
        let bytes = pair.a.fill((0, 1024), 1);
        pair.b.post_recv(qb, 2, (0, GRH_LEN + 1024));
        pair.a.post(qa, datagram(&pair.a, &pair.a.address_of_peer(), qb, QKEY, 1024));
        pair.settle();
        let [wc] = pair.b.completions()[..] else { panic!("one receive") };
        assert_eq!((wc.byte_len, wc.src_qp, wc.wc_flags), (1064, qa.0, WcFlags::GRH.bits()));
        assert_eq!(pair.b.bytes((GRH_LEN, 1024)), bytes);
        let path = Path::from_grh(&pair.b.bytes((0, GRH_LEN)).try_into().unwrap()).unwrap();
        assert_eq!((path.source, path.destination), (gid(0), gid(1)));
    });
}

#[test]
fn a_datagram_with_a_wrong_key_qp_or_size_is_dropped_and_still_succeeds() {
    on_sound_wires(|pair| {
        let ((qa, qb), (_, connected)) = (pair.connect(QpType::UD), pair.connect(QpType::RC));
        let Pair { a, b, .. } = &*pair;
        b.post_recv(qb, 2, (0, 2000));
        b.post_recv(connected, 3, (0, 2000));
        for (qp, qkey, length) in
            [(qb, QKEY ^ 1, 8), (Qpn(5), QKEY, 8), (connected, QKEY, 8), (qb, QKEY, 1025)]
        {
            a.post(qa, datagram(a, &a.address_of_peer(), qp, qkey, length));
        }
        pair.settle();
        assert_eq!((pair.a.outcomes(), pair.b.outcomes()), (vec![(1, Success); 4], vec![]));
    });
}

#[test]
fn a_multicast_datagram_reaches_each_member_once() {
    let mut pair = Pair::new(Wire::Local);
    let qps = [(); 3].map(|()| pair.connect(QpType::UD));
    let group: std::net::Ipv6Addr = "ff0e::1".parse().unwrap();
    for (index, (_, qp)) in qps.iter().enumerate() {
        pair.b.post_recv(*qp, index as u64, (0, 100));
    }
    for member in [0, 2, 2] {
        pair.b.engine().attach_multicast(qps[member].1, group).unwrap();
    }
    let mut address = pair.a.address_of_peer();
    address.grh.dgid = ibv_gid(group.octets());
    pair.a.post(qps[0].0, datagram(&pair.a, &address, Qpn::MULTICAST, QKEY, 8));
    pair.settle();
    assert_eq!(pair.b.outcomes(), [(0, Success), (2, Success)]);
}
