use super::NetworkChange::*;
use super::*;

fn address(number: u32, interface: u32) -> Address {
    Address { ip: Ipv4Addr::from(10 << 24 | number).into(), interface }
}

fn interface(index: u32, link: LinkState) -> Interface {
    let (is_enabled, has_carrier) = (link != LinkState::Disabled, link == LinkState::Up);
    Interface { index, name: format!("net{index}"), mtu: 1500, is_enabled, has_carrier }
}

/// GID 1 is on interface 2, GID 2 on interface 3, and GID 3 is loopback.
fn two_interfaces() -> View {
    let mut view = View::new(None);
    (1..=3).for_each(|index| view.update_interface(interface(index, LinkState::Up)));
    view.place(vec![address(1, 2), address(2, 3)]);
    view.changes.clear();
    view
}

fn changes_after(view: &mut View, news: News) -> Vec<NetworkChange> {
    view.take(news);
    std::mem::take(&mut view.changes)
}

fn set_link(view: &mut View, index: u32, link: LinkState) -> Vec<NetworkChange> {
    changes_after(view, News::Interface(interface(index, link)))
}

#[test]
fn loopback_and_known_addresses_keep_their_gids_on_a_crowded_host() {
    let mut view = View::new(None);
    view.place((500..900).map(|number| address(number, 2)).collect());
    view.place((0..900).map(|number| address(number, 2)).collect());
    let ips = [address(500, 2), LOOPBACK[0], LOOPBACK[1], address(0, 2)].map(|it| it.ip);
    assert_eq!(ips.map(|ip| view.gid_index(ip, 0)), [Some(1), Some(253), Some(254), None]);
}

#[test]
fn an_address_leaves_a_hole_that_the_next_one_fills() {
    let (mut view, first) = (two_interfaces(), address(1, 2));
    let changes = changes_after(&mut view, News::AddressRemoved(first));
    assert_eq!(changes, [GidRemoved(gid_of(first.ip)), GidTable]);
    assert!(view.is_cut_off(first.ip));
    assert_eq!(
        [0, 1, 2].map(|index| view.gid_value(super::GidTable::HOST, index).is_some()),
        [true, false, true]
    );

    for added in [address(9, 2), first] {
        assert_eq!(changes_after(&mut view, News::AddressAdded(added)), [GidTable]);
    }
    assert_eq!([address(9, 2), first].map(|it| view.gid_index(it.ip, 0)), [Some(1), Some(5)]);
    assert!(!view.is_cut_off(first.ip));
    assert_eq!(changes_after(&mut view, News::AddressAdded(first)), []);
}

#[test]
fn only_an_interface_in_use_concerns_the_port() {
    let mut view = two_interfaces();
    view.use_gid(1);
    assert_eq!(set_link(&mut view, 3, LinkState::Disabled), []);
    assert_eq!(changes_after(&mut view, News::AddressAdded(address(7, 3))), []);
    let changes = set_link(&mut view, 2, LinkState::Disabled);
    let [Link(LinkState::Disabled, gids), PortLink(LinkState::Disabled)] = &changes[..] else {
        panic!("{changes:?}")
    };
    let tried = [default_gid(5), gid_of(address(1, 2).ip), gid_of(address(2, 3).ip)];
    assert_eq!(tried.map(|gid| gids.contains(5, gid)), [true, true, false]);
    assert_eq!(
        set_link(&mut view, 2, LinkState::Up),
        [Link(LinkState::Up, gids.clone()), PortLink(LinkState::Up)]
    );
}

#[test]
fn an_unused_port_is_up_while_any_interface_is() {
    let mut view = two_interfaces();
    assert_eq!(set_link(&mut view, 2, LinkState::Disabled), []);
    assert!(
        set_link(&mut view, 3, LinkState::NoCarrier).ends_with(&[PortLink(LinkState::NoCarrier)])
    );
    assert_eq!(view.use_gid(3), LinkState::Up);
    assert_eq!(view.changes, [PortLink(LinkState::Up)]);
}

#[test]
fn an_interface_that_never_had_a_carrier_serves_local_programs() {
    let mut view = View::new(None);
    view.update_interface(interface(2, LinkState::NoCarrier));
    view.place(vec![address(1, 2)]);
    assert_eq!((view.use_gid(1), view.port_link), (LinkState::Up, LinkState::Up));
}

#[test]
fn gid_1_is_not_given_to_an_interface_that_is_switched_off() {
    let mut view = View::new(None);
    view.update_interface(interface(2, LinkState::Disabled));
    view.place(vec![address(1, 2), address(2, 3)]);
    assert_eq!(view.gid_index(address(2, 3).ip, 0), Some(1));
}

#[test]
fn a_device_on_an_interface_has_only_that_interfaces_addresses() {
    let mut view = two_interfaces();
    assert_eq!(view.follow_interface(3), LinkState::Up);
    let table = super::GidTable { guid: 7, interface: Some(3) };
    let gids = |view: &View| [0, 1, 2].map(|index| view.gid_value(table, index));
    let [second, third] = [address(2, 3), address(3, 3)];
    assert_eq!(gids(&view), [Some(default_gid(7)), Some(gid_of(second.ip)), None]);

    let link_local = Address { ip: "fe80::1".parse().unwrap(), interface: 3 };
    for news in
        [News::AddressAdded(third), News::AddressAdded(link_local), News::AddressRemoved(second)]
    {
        assert!(changes_after(&mut view, news).contains(&InterfaceGids(3)));
    }
    assert_eq!(gids(&view), [Some(gid_of(link_local.ip)), None, Some(gid_of(third.ip))]);
    assert_eq!([third, address(1, 2)].map(|it| view.index_in(table, it.ip)), [Some(2), None]);
    assert_eq!(view.host_index(table, 2), view.gid_index(third.ip, 0));
    assert_eq!(
        set_link(&mut view, 3, LinkState::NoCarrier),
        [InterfaceLink(3, LinkState::NoCarrier)]
    );
}
