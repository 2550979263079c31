#![cfg(not(loom))]

use std::time::Duration;

use softcm_cm_core::sim::{Fault, Node, Search, Simulator};
use softcm_cm_core::{ConnParams, Event, Flow, HandshakeState, IdRef, PortSpace, QpType};

const SERVER: ([u8; 4], u16) = ([10, 0, 0, 1], 7174);
const PATIENCE: Duration = Duration::from_secs(3);

fn new_qp(node: &Node) -> ConnParams<'static> {
    ConnParams { qp_num: node.new_qp_num(), ..ConnParams::default() }
}

/// Connects. If that takes too long, calls `give_up` and starts again.
fn dial(node: Node, give_up: fn(&IdRef)) {
    let id = node.cm().create_id(PortSpace::Tcp, QpType::RC).detach();
    let (params, slow, again) = (new_qp(&node), id.clone(), node.clone());
    let watchdog = node.after(PATIENCE, move || {
        give_up(&slow);
        dial(again, give_up);
    });
    let handler = move |id: &IdRef, event| {
        match event {
            Event::AddrResolved => id.resolve_route(PATIENCE).unwrap(),
            Event::RouteResolved => id.connect(&params).unwrap(),
            Event::ConnectResponse(_) if id.establish().is_ok() => _ = watchdog.cancel(),
            _ => {}
        }
        Flow::Continue
    };
    id.set_handler(handler).unwrap();
    id.resolve_addr(None, SERVER, PATIENCE).unwrap();
}

fn scenario(network: &Simulator, give_up: fn(&IdRef)) -> impl FnOnce() + use<> {
    let (server, client) = (network.add_node(SERVER.0), network.add_node([10, 0, 0, 2]));
    let listener = server.cm().create_id(PortSpace::Tcp, QpType::RC).detach();
    let handler = move |_: &IdRef, event: Event| {
        if let Event::ConnectRequest { child, .. } = event {
            child.detach().accept(&new_qp(&server)).unwrap();
        }
        Flow::Continue
    };
    listener.set_handler(handler).unwrap();
    listener.bind(SERVER).unwrap();
    listener.listen().unwrap();
    dial(client.clone(), give_up);

    move || {
        let ids = client.cm().snapshot();
        let connected = ids.iter().filter(|id| id.handshake == Some(HandshakeState::Established));
        assert_eq!(connected.count(), 1, "the client must end with one connection");
    }
}

#[test]
fn forgetting_the_slow_id_connects_twice() {
    let forgets = |network: &Simulator| scenario(network, |_| {});
    let failure = Search::new().without(Fault::Unplug).run(forgets).unwrap_err();
    println!("{failure}");
    assert_eq!(failure.schedule(), "1:timer");
    assert!(Search::new().replay(failure.schedule(), forgets).is_err());
}

#[test]
fn destroying_the_slow_id_is_safe() {
    let destroys = |network: &Simulator| scenario(network, IdRef::destroy);
    let schedules = Search::new().without(Fault::Unplug).run(destroys).unwrap();
    println!("{schedules} schedules pass");
}
