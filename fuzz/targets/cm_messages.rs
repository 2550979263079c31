//! Connection messages that are damaged, repeated or replayed on their way never make a manager
//! panic, hang or leak, and whatever parses survives being written again.

#![no_main]

use arbitrary::Arbitrary;
use softcm_cm_core::sim::{Packet, Simulator};
use softcm_cm_core::{ConnParams, PortSpace, QpState, QpType, RejectReason};
use softcm_ucma_shim::{Channel, Handle, Ucma};
use softcm_wire::cm::Mad;
use std::time::Duration;

const PORT: u16 = 7174;
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Arbitrary, Debug)]
enum Step {
    Connect {
        is_datagram: bool,
        qp_num: u8,
    },
    Call {
        side: bool,
        id: u8,
        call: Call,
    },
    /// Any message that has been sent so far, counting back from the last.
    Deliver {
        age: u8,
        damage: Vec<(u8, u8)>,
    },
    Advance {
        milliseconds: u16,
    },
}

#[derive(Arbitrary, Debug)]
enum Call {
    Accept { qp_num: u8 },
    Establish,
    Reject,
    Disconnect,
    Destroy,
    Query,
}

fn create(channel: &Channel, is_datagram: bool) -> Handle {
    let (space, qp_type) =
        if is_datagram { (PortSpace::Udp, QpType::UD) } else { (PortSpace::Tcp, QpType::RC) };
    channel.create_id(1, space, qp_type).unwrap()
}

fn params(qp_num: u8) -> ConnParams<'static> {
    ConnParams { qp_num: qp_num.into(), ..Default::default() }
}

/// Most calls come in the wrong state, and may fail.
fn make(call: Call, channel: &Channel, id: Handle) {
    let _ = match call {
        Call::Accept { qp_num } => channel.accept(id, 1, &params(qp_num)),
        Call::Establish => channel.establish(id),
        Call::Reject => channel.reject(id, RejectReason::CONSUMER, b"no"),
        Call::Disconnect => channel.disconnect(id),
        Call::Destroy => channel.destroy_id(id).map(drop),
        Call::Query => channel.query(id).and(channel.qp_attr(id, QpState::Rtr)).map(drop),
    };
}

libfuzzer_sys::fuzz_target!(|steps: Vec<Step>| {
    let simulator = Simulator::new();
    let nodes = [1, 2].map(|host| simulator.add_node([10, 0, 0, host]));
    let channels = nodes.each_ref().map(|node| Ucma::new(node.cm().clone()).open_channel(()));
    let ([client, server], service) = (&channels, (nodes[1].address(), PORT));
    for listener in [false, true].map(|is_datagram| create(server, is_datagram)) {
        server.bind(listener, service).and_then(|()| server.listen(listener, 4)).unwrap();
    }

    let mut sent: Vec<Packet> = Vec::new();
    for step in steps {
        match step {
            Step::Connect { is_datagram, qp_num } => {
                let id = create(client, is_datagram);
                client.resolve_addr(id, None, service, PATIENCE).unwrap();
                nodes[0].run_handlers();
                client.resolve_route(id, PATIENCE).unwrap();
                nodes[0].run_handlers();
                client.connect(id, &params(qp_num)).unwrap();
            }
            Step::Call { side, id, call } => {
                make(call, &channels[usize::from(side)], Handle((id % 8).into()));
            }
            Step::Deliver { age, damage } => {
                let Some(mut packet) = sent.iter().nth_back((age % 8).into()).cloned() else {
                    continue;
                };
                damage
                    .into_iter()
                    .for_each(|(at, byte)| packet.bytes_mut()[usize::from(at)] = byte);
                if let Ok(mad) = Mad::parse(packet.bytes()) {
                    assert_eq!(Mad::parse(&mad.to_bytes()), Ok(mad));
                }
                simulator.deliver(&packet);
            }
            Step::Advance { milliseconds } => {
                simulator.advance(Duration::from_millis(milliseconds.into()));
            }
        }
        sent.extend(simulator.intercept());
        channels.iter().for_each(|channel| while channel.get_event().is_ok() {});
    }

    channels.iter().for_each(Channel::close);
    simulator.run();
    assert_eq!(nodes.each_ref().map(|node| node.footprint()), [0; 2]);
});
