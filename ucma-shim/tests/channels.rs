//! Queues, counts, backlog, migration and removal, through the typed commands.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use softcm_cm_core::sim::{Node, Simulator};
use softcm_cm_core::{ConnParams, Errno, Event, PortSpace, QpType};
use softcm_ucma_shim::{Channel, Handle, Notifier, Ucma};

const PORT: u16 = 7174;
const PATIENCE: Duration = Duration::from_secs(2);

/// One process that connects to itself.
struct Process {
    network: Simulator,
    node: Node,
    ucma: Ucma,
    channels: [Channel; 3],
}

impl Process {
    fn new() -> Self {
        let network = Simulator::new();
        let node = network.add_node([10, 0, 0, 1]);
        let ucma = Ucma::new(node.cm().clone());
        let channels = [(); 3].map(|()| ucma.open_channel(()));
        Self { network, node, ucma, channels }
    }

    fn bound(&self, channel: &Channel, space: PortSpace) -> Handle {
        let id = channel.create_id(1, space, QpType::RC).unwrap();
        channel.bind(id, (self.node.address(), PORT)).unwrap();
        id
    }

    fn listen(&self, channel: &Channel, backlog: u32) -> Handle {
        let id = self.bound(channel, PortSpace::Tcp);
        channel.listen(id, backlog).unwrap();
        id
    }

    fn dial(&self, channel: &Channel, qp_num: u32) -> Handle {
        let id = channel.create_id(qp_num.into(), PortSpace::Tcp, QpType::RC).unwrap();
        channel.resolve_addr(id, None, (self.node.address(), PORT), PATIENCE).unwrap();
        assert_eq!(self.events(channel), [format!("{qp_num} ADDR_RESOLVED")]);
        channel.resolve_route(id, PATIENCE).unwrap();
        assert_eq!(self.events(channel), [format!("{qp_num} ROUTE_RESOLVED")]);
        channel.connect(id, &ConnParams { qp_num, ..ConnParams::default() }).unwrap();
        self.network.settle();
        id
    }

    /// Each with its tag.
    fn events(&self, channel: &Channel) -> Vec<String> {
        self.network.settle();
        let fetched = std::iter::from_fn(|| channel.get_event().ok());
        fetched.map(|delivery| format!("{} {}", delivery.uid, delivery.event)).collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.channels.iter().for_each(Channel::close);
        assert!(std::thread::panicking() || self.ucma.footprint() + self.node.footprint() == 0);
    }
}

fn request(channel: &Channel) -> Handle {
    match channel.get_event().unwrap().event {
        Event::ConnectRequest { child, .. } => child,
        other => panic!("expected a request, got {other}"),
    }
}

#[test]
fn handles_are_dense_and_belong_to_one_channel() {
    let process = Process::new();
    let [ours, other, _] = &process.channels;
    let create = || ours.create_id(1, PortSpace::Tcp, QpType::RC).unwrap();
    assert_eq!([(); 40].map(|()| create().0).to_vec(), (0..40).collect::<Vec<_>>());
    assert_eq!(other.destroy_id(Handle(3)), Err(Errno::EINVAL));
    assert_eq!([9, 3, 3].map(|n| ours.destroy_id(Handle(n))), [Ok(0), Ok(0), Err(Errno::ENOENT)]);
    assert_eq!([create(), create(), create()], [3, 9, 40].map(Handle));
    ours.close();
    assert_eq!(ours.create_id(1, PortSpace::Tcp, QpType::RC), Err(Errno::EBADF));
}

#[test]
fn fetching_a_request_makes_room_in_the_backlog() {
    let process = Process::new();
    let [server, client, _] = &process.channels;
    let listener = process.listen(server, 1);
    process.dial(client, 11);
    process.dial(client, 12);
    assert_eq!(server.queued(), 1);
    request(server);
    process.network.advance(Duration::from_secs(5));
    assert_eq!(server.queued(), 1);
    // The fetched request survives its listener, and the queued one does not.
    assert_eq!(server.destroy_id(listener), Ok(1));
    assert_eq!(process.events(client), ["12 REJECTED (status 28)"]);
}

#[test]
fn a_child_is_silent_until_accepted() {
    let process = Process::new();
    let [server, client, _] = &process.channels;
    process.listen(server, 0);
    client.destroy_id(process.dial(client, 11)).unwrap();
    process.network.settle();
    let child = request(server);
    assert_eq!(server.accept(child, 5, &ConnParams::default()), Err(Errno::EINVAL));
    assert!(process.events(server).is_empty());
}

#[test]
fn a_listener_migrates_with_its_queued_requests() {
    let process = Process::new();
    let [old, client, new] = &process.channels;
    let listener = process.listen(old, 0);
    let id = process.dial(client, 11);
    assert_eq!(new.migrate_id(listener, old), Ok(0));
    old.close();
    new.accept(request(new), 5, &ConnParams::default()).unwrap();
    assert_eq!(process.events(client), ["11 CONNECT_RESPONSE"]);
    assert_eq!(old.migrate_id(id, client), Err(Errno::EBADF));
    assert_eq!(client.migrate_id(id, client), Ok(3));
}

#[test]
fn a_request_outlives_its_device() {
    let process = Process::new();
    let [server, client, _] = &process.channels;
    process.listen(server, 0);
    process.dial(client, 11);
    process.node.unplug();
    let child = request(server);
    assert_eq!(server.query(child), Err(Errno::ENXIO));
    assert_eq!(client.migrate_id(child, server), Err(Errno::ENXIO));
    assert_eq!(server.destroy_id(child), Ok(0));
    assert_eq!(process.events(server), ["1 DEVICE_REMOVAL"]);
    assert_eq!(process.events(client), ["11 DEVICE_REMOVAL"]);
}

#[test]
fn a_group_counts_its_own_events() {
    let process = Process::new();
    let [channel, other, _] = &process.channels;
    let id = process.bound(channel, PortSpace::Udp);
    let groups = [7, 8, 9].map(|uid| channel.join(id, uid, ([239, 1, 2, 3], 0)).unwrap());
    process.network.settle();
    assert_eq!(other.leave(groups[0]), Err(Errno::EINVAL));
    assert_eq!(channel.leave(groups[1]), Ok(0));
    assert_eq!(process.events(channel), ["7 MULTICAST_JOIN", "9 MULTICAST_JOIN"]);
    assert_eq!([0, 0].map(|n| channel.leave(groups[n])), [Ok(1), Err(Errno::ENOENT)]);
    assert_eq!(channel.destroy_id(id), Ok(2));
}

#[test]
fn the_notifier_follows_the_queue() {
    struct Log(Arc<Mutex<String>>);
    impl Notifier for Log {
        fn event_queued(&self) {
            self.0.lock().unwrap().push('+');
        }

        fn drained(&self) {
            self.0.lock().unwrap().push('0');
        }
    }

    let process = Process::new();
    let log = Arc::new(Mutex::new(String::new()));
    let (watched, other) = (process.ucma.open_channel(Log(log.clone())), &process.channels[0]);
    let id = process.bound(&watched, PortSpace::Tcp);
    (1..=3).for_each(|status| watched.write_event(id, status, 0).unwrap());
    assert_eq!(watched.get_event().unwrap().event.status(), 1);
    other.migrate_id(id, &watched).unwrap();
    watched.migrate_id(id, other).unwrap();
    assert_eq!(process.events(&watched), ["1 USER (status 2)", "1 USER (status 3)"]);
    watched.close();
    assert_eq!(*log.lock().unwrap(), "+++0++0");
    assert_eq!(Arc::strong_count(&log), 1, "closing drops the notifier");
}
