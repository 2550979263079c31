//! Ports, resolution, multicast, devices and handlers.

mod common;

use std::net::Ipv6Addr;
use std::panic::{AssertUnwindSafe, catch_unwind};

use common::{PATIENCE, PORT, World, qp};
use softcm_cm_core::{Address, Errno, Event, Flow, IbAddress, IdState, PortSpace, QpType};

const ANY: [u8; 4] = [0; 4];

#[test]
fn port_conflicts() {
    let world = World::new();
    let own = world.server.address();
    let (any4, any6, specific): (Address, Address, Address) =
        ((ANY, PORT).into(), (Ipv6Addr::UNSPECIFIED, PORT).into(), (own, PORT).into());
    for (first, second, reuse, family_only, outcome) in [
        (specific, specific, false, false, Err(Errno::EADDRINUSE)),
        (specific, any4, false, false, Err(Errno::EADDRNOTAVAIL)),
        (any4, specific, false, false, Err(Errno::EADDRNOTAVAIL)),
        (any6, any4, false, false, Err(Errno::EADDRNOTAVAIL)),
        (any6, any4, false, true, Ok(())),
        (specific, specific, true, false, Ok(())),
    ] {
        let ids = [(); 2].map(|()| world.id(&world.server, PortSpace::Tcp));
        ids.iter().for_each(|id| id.set_reuse_address(reuse).unwrap());
        ids[0].set_family_only(family_only).unwrap();
        ids[0].bind(first).unwrap();
        assert_eq!(ids[1].bind(second), outcome, "{first} then {second}");
        assert_eq!(ids[0].listen(), if reuse { Err(Errno::EADDRINUSE) } else { Ok(()) });
        world.id(&world.server, PortSpace::Udp).bind(second).unwrap();
    }
    let id = world.id(&world.server, PortSpace::Tcp);
    assert_eq!(id.bind((own, 1023)), Err(Errno::EACCES));
    assert_eq!(id.bind((world.client.address(), 0)), Err(Errno::EADDRNOTAVAIL));
    assert_eq!(id.bind(("fe80::1".parse::<Ipv6Addr>().unwrap(), 0)), Err(Errno::EINVAL));
}

#[test]
fn the_newest_holder_of_a_port_decides_the_error() {
    let world = World::new();
    let (any, specific) =
        (Address::from((ANY, PORT)), Address::from((world.server.address(), PORT)));
    for (order, errno) in
        [([any, specific], Errno::EADDRINUSE), ([specific, any], Errno::EADDRNOTAVAIL)]
    {
        let _holders = order.map(|address| {
            let id = world.id(&world.server, PortSpace::Tcp);
            id.set_reuse_address(true).and_then(|()| id.bind(address)).unwrap();
            id
        });
        assert_eq!(world.id(&world.server, PortSpace::Tcp).bind(specific), Err(errno));
    }
}

#[test]
fn ephemeral_ports_are_shared_between_destinations() {
    let world = World::new();
    let resolve = |port| {
        let id = world.client.cm().create_id(PortSpace::Tcp, QpType::RC);
        id.resolve_addr(None, (world.server.address(), port), PATIENCE).map(|()| id)
    };
    let held: Vec<_> = std::iter::from_fn(|| resolve(PORT).ok()).collect();
    assert_eq!(held.len(), 60999 - 32768 + 1);
    assert_eq!(resolve(PORT).err(), Some(Errno::EADDRNOTAVAIL));
    resolve(PORT + 1).unwrap();
}

#[test]
fn an_infiniband_wildcard_selects_its_port_space() {
    let world = World::new();
    let tcp = IbAddress { service_id: 0x0106_0000, service_mask: !0xffff, ..IbAddress::default() };
    assert_eq!(world.id(&world.server, PortSpace::Udp).bind(tcp), Err(Errno::EPROTONOSUPPORT));
    let id = world.id(&world.server, PortSpace::Ib);
    id.bind(tcp).unwrap();
    let port = id.info().unwrap().source.unwrap().port();
    let rival = world.id(&world.server, PortSpace::Tcp);
    assert_eq!(rival.bind((ANY, port)), Err(Errno::EADDRNOTAVAIL));
    id.resolve_addr(None, IbAddress::default(), PATIENCE).unwrap();
    assert_eq!(id.events(), ["ADDR_RESOLVED"]);
    assert_eq!(id.resolve_route(PATIENCE), Err(Errno::ENODEV));
}

#[test]
fn failed_resolution_can_be_tried_again() {
    let world = World::new();
    let id = world.id(&world.client, PortSpace::Tcp);
    id.resolve_addr(None, ([10, 0, 0, 9], PORT), PATIENCE).unwrap();
    assert_eq!(id.future(), ["2000 ADDR_ERROR (status -110)"]);
    assert_eq!(id.resolve_addr(None, (Ipv6Addr::LOCALHOST, PORT), PATIENCE), Err(Errno::EINVAL));
    id.resolve_addr(None, (world.server.address(), PORT), PATIENCE).unwrap();
    assert_eq!(id.events(), ["ADDR_RESOLVED"]);

    world.client.fail_routes(Some(Errno::EHOSTUNREACH));
    id.resolve_route(PATIENCE).unwrap();
    assert_eq!(id.events(), ["ROUTE_ERROR (status -113)"]);
    world.client.fail_routes(None);
    id.resolve_route(PATIENCE).unwrap();
    assert_eq!(id.events(), ["ROUTE_RESOLVED"]);
}

#[test]
fn leaving_cancels_an_unreported_join() {
    let world = World::new();
    let (id, group) = (world.id(&world.server, PortSpace::Udp), ([239, 1, 2, 3], 0));
    assert_eq!(id.join(group), Err(Errno::EINVAL));
    id.bind((world.server.address(), 0)).unwrap();
    let (first, second) = (id.join(group).unwrap(), id.join(group).unwrap());
    id.leave(first).unwrap();
    assert_eq!(id.leave(first), Err(Errno::ENOENT));
    assert!(matches!(id.next(), Event::MulticastJoin { membership, .. } if membership == second));
    assert!(id.events().is_empty());
}

#[test]
fn removal_spares_wildcard_listeners() {
    let world = World::new();
    let wildcard = world.id(&world.server, PortSpace::Tcp);
    wildcard.bind((ANY, PORT)).unwrap();
    wildcard.listen().unwrap();
    let active = world.dial(PortSpace::Tcp, &qp(11));
    let (passive, _) = world.request(&wildcard);

    world.server.unplug();
    assert_eq!(passive.events(), ["DEVICE_REMOVAL"]);
    assert_eq!(passive.disconnect(), Err(Errno::ENXIO));
    assert_eq!(active.events(), ["REJECTED (status 28)"]);
    let early = world.id(&world.server, PortSpace::Tcp);
    assert_eq!(early.bind((world.server.address(), 0)), Err(Errno::ENODEV));

    world.server.plug();
    let _again = world.dial(PortSpace::Tcp, &qp(11));
    assert_eq!(wildcard.events(), ["CONNECT_REQUEST"]);
}

#[test]
fn a_device_that_goes_during_resolution_gives_an_error() {
    let world = World::new();
    let id = world.client.cm().create_id(PortSpace::Tcp, QpType::RC);
    id.resolve_addr(None, (world.server.address(), PORT), PATIENCE).unwrap();
    world.client.unplug();
    let id = world.watch(id);
    assert_eq!(id.events(), ["ADDR_ERROR (status -19)"]);
    assert_eq!(id.info().unwrap().state, IdState::AddrBound);
}

#[test]
fn a_failover_reaches_both_ends() {
    let world = World::new();
    let pair = world.established();
    world.server.fail_over();
    assert_eq!(pair.listener.events(), ["ADDR_CHANGE"]);
    assert_eq!(pair.passive.events(), ["ADDR_CHANGE"]);
    assert_eq!(pair.active.events(), ["UNREACHABLE (status -110)"]);
}

#[test]
fn a_handler_may_own_its_id_and_drop_it() {
    let world = World::new();
    let owner = world.client.cm().create_id(PortSpace::Tcp, QpType::RC);
    let (id, mut owner) = ((*owner).clone(), Some(owner));
    id.set_handler(move |id, _| {
        drop(owner.take());
        assert!(id.info().is_ok(), "it lasts until the callback returns");
        Flow::Continue
    })
    .unwrap();
    id.resolve_addr(None, (world.server.address(), PORT), PATIENCE).unwrap();
    world.network.settle();
    assert_eq!(id.info(), Err(Errno::ENXIO));
}

#[test]
fn a_handler_that_panics_loses_only_its_id() {
    let world = World::new();
    let id = world.client.cm().create_id(PortSpace::Tcp, QpType::RC);
    id.set_handler(|_, _| panic!("a bug in the handler")).unwrap();
    id.resolve_addr(None, (world.server.address(), PORT), PATIENCE).unwrap();
    assert!(catch_unwind(AssertUnwindSafe(|| world.network.settle())).is_err());
    assert_eq!(id.info(), Err(Errno::ENXIO));
    world.established();
}

#[test]
fn a_failed_address_resolution_can_be_tried_again() {
    let world = World::new();
    let id = world.id(&world.client, PortSpace::Tcp);
    world.client.fail_addresses(Some(Errno::EHOSTUNREACH));
    id.resolve_addr(None, (world.server.address(), PORT), PATIENCE).unwrap();
    assert_eq!(id.events(), ["ADDR_ERROR (status -113)"]);
    world.client.fail_addresses(None);
    world.route(id);
}
