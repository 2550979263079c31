//! An observing host learns why each command was refused, and which requests a full backlog lost.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use softcm_cm_core::host::{
    ClaimId, Command, Envelope, Host, Interface, Observation, Peer, PortClaim, PortPolicy, Refusal,
    Resolution,
};
use softcm_cm_core::{
    Cm, CommId, ConnParams, Device, DeviceId, Errno, IdNumber, PortSpace, QpType, Result,
};
use softcm_ucma_shim::{Caller, Channel, Handle, Ucma};

const LOCAL: [u8; 4] = [10, 0, 0, 1];
const INTERFACE: Interface = Interface { device: DeviceId(1), gid_index: 0, mtu: 5, hop_limit: 64 };

/// A machine with one address, which keeps what it is told.
#[derive(Default)]
struct Recorder {
    last_comm_id: AtomicU32,
    claims: Mutex<Vec<PortClaim>>,
    sent: Mutex<Vec<(Envelope, [u8; 256])>>,
    refusal: Mutex<Option<Refusal>>,
    dropped: Mutex<Vec<(IdNumber, u32)>>,
}

impl Host for Recorder {
    fn now(&self) -> Duration {
        Duration::ZERO
    }

    fn wake_at(&self, _: Duration) {}

    fn send(&self, envelope: &Envelope, mad: &[u8; 256]) {
        self.sent.lock().unwrap().push((*envelope, *mad));
    }

    fn listener(&self, _: DeviceId, _: PortSpace, _: SocketAddr) -> Peer {
        Peer(1)
    }

    fn next_comm_id(&self) -> CommId {
        CommId(self.last_comm_id.fetch_add(1, Ordering::Relaxed) + 1)
    }

    fn random(&self) -> u32 {
        0
    }

    fn interface(&self, address: IpAddr, _: u32) -> Result<Interface> {
        if address == IpAddr::from(LOCAL) { Ok(INTERFACE) } else { Err(Errno::EADDRNOTAVAIL) }
    }

    fn resolve(&self, _: Option<IpAddr>, _: SocketAddr) -> Resolution {
        Resolution::Found { source: LOCAL.into(), interface: INTERFACE }
    }

    fn port_policy(&self) -> PortPolicy {
        PortPolicy::default()
    }

    fn claim_port(&self, claim: &PortClaim) -> Result<ClaimId> {
        let mut claims = self.claims.lock().unwrap();
        claims.iter().find_map(|held| claim.conflicts(held)).map_or(Ok(()), Err)?;
        claims.push(*claim);
        Ok(ClaimId(0))
    }

    fn replace_port(&self, _: ClaimId, _: &PortClaim) -> Result<()> {
        Ok(())
    }

    fn release_port(&self, _: ClaimId) {}

    fn observing(&self) -> bool {
        true
    }

    fn observe(&self, observation: Observation<'_>) {
        match observation {
            Observation::Command { result, refusal, .. } => {
                assert_eq!(result.err(), refusal.map(Refusal::errno));
                *self.refusal.lock().unwrap() = refusal;
            }
            Observation::RequestDropped { listener, backlog } => {
                self.dropped.lock().unwrap().push((listener, backlog))
            }
            _ => {}
        }
    }
}

/// A process in which every pointer is bad.
struct NoMemory;

impl Caller for NoMemory {
    fn copy_from(&mut self, _: u64, _: &mut [u8]) -> Result<()> {
        Err(Errno::EFAULT)
    }

    fn copy_to(&mut self, _: u64, _: &[u8]) -> Result<()> {
        Err(Errno::EFAULT)
    }

    fn channel(&mut self, _: i32) -> Result<Channel> {
        Err(Errno::ENOENT)
    }
}

/// A channel whose handle 0 listens on port 7174, with a backlog of one.
fn listening() -> (Arc<Recorder>, Ucma, Channel) {
    let host = Arc::new(Recorder::default());
    let ucma = Ucma::new(Cm::new(host.clone()));
    ucma.cm().add_device(Device { id: INTERFACE.device, guid: 1, index: 1 });
    let channel = ucma.open_channel(());
    let listener = create(&channel);
    channel.bind(listener, (LOCAL, 7174)).unwrap();
    channel.listen(listener, 1).unwrap();
    (host, ucma, channel)
}

fn create(channel: &Channel) -> Handle {
    channel.create_id(1, PortSpace::Tcp, QpType::RC).unwrap()
}

fn ready_to_connect(ucma: &Ucma, channel: &Channel) -> Handle {
    let (handle, timeout) = (create(channel), Duration::from_secs(1));
    channel.resolve_addr(handle, None, (LOCAL, 7174), timeout).unwrap();
    ucma.cm().run_pending();
    channel.resolve_route(handle, timeout).unwrap();
    ucma.cm().run_pending();
    handle
}

#[test]
fn each_refusal_says_why() {
    use Command::*;
    let (host, ucma, channel) = listening();
    let (idle, routed) = (create(&channel), ready_to_connect(&ucma, &channel));
    let foreign = create(&ucma.open_channel(()));
    let check = |command: Command, body: Vec<u8>, errno: Errno, reason: &str| {
        let lengths = [body.len() as u16, 4].map(u16::to_ne_bytes).concat();
        let bytes = [&(command as u32).to_ne_bytes()[..], &lengths, &body].concat();
        assert_eq!(channel.write(&bytes, &mut NoMemory), Err(errno), "{reason}");
        assert_eq!(host.refusal.lock().unwrap().take().unwrap().to_string(), reason);
    };
    let pair = |id: Handle, argument: u32| [id.0, argument].map(u32::to_ne_bytes).concat();
    let bind = |ip: [u8; 4], port: u16| {
        [&[0; 8][..], &2u16.to_ne_bytes(), &port.to_be_bytes(), &ip, &[0; 20], &pair(idle, 0)]
            .concat()
    };
    let connect =
        |id, length: u8| [&[0; 264][..], &[length, 0, 0, 0, 0, 0, 0, 1], &pair(id, 0)].concat();
    let tcp_id = [&[0; 16][..], &0x106u16.to_ne_bytes()].concat();

    check(
        Connect,
        connect(idle, 0),
        Errno::EINVAL,
        "the id is in state IDLE, and the call needs ROUTE_RESOLVED",
    );
    check(
        Listen,
        pair(routed, 0),
        Errno::EINVAL,
        "the id is in state ROUTE_RESOLVED, and the call needs IDLE or ADDR_BOUND",
    );
    check(
        Connect,
        connect(routed, 57),
        Errno::EINVAL,
        "57 bytes of private data were given where 56 fit",
    );
    check(
        Disconnect,
        pair(idle, 0),
        Errno::EINVAL,
        "the id is in state IDLE, and has not sent or received a request",
    );
    check(ResolveRoute, pair(idle, 0), Errno::EINVAL, "the timeout is zero");
    check(Listen, pair(Handle(9), 0), Errno::ENOENT, "no id has the handle 9");
    check(Listen, pair(foreign, 0), Errno::EINVAL, "the id belongs to event channel 2");
    check(BindIp, bind(LOCAL, 7174), Errno::EADDRINUSE, "another id holds 10.0.0.1:7174");
    check(
        BindIp,
        bind([0; 4], 7174),
        Errno::EADDRNOTAVAIL,
        "another id holds the port of 0.0.0.0:7174, and a wildcard cannot share a port",
    );
    check(
        BindIp,
        bind([10, 0, 0, 9], 7174),
        Errno::EADDRNOTAVAIL,
        "10.0.0.9:7174 is not a local address",
    );
    check(BindIp, bind(LOCAL, 80), Errno::EACCES, "port 80 needs CAP_NET_BIND_SERVICE");
    check(
        InitQpAttr,
        vec![],
        Errno::ENOSPC,
        "the response needs 144 bytes, and there is room for 4",
    );
    check(
        CreateId,
        tcp_id,
        Errno::EFAULT,
        "a pointer or descriptor in the command gave EFAULT (bad pointer)",
    );
    channel.connect(routed, &ConnParams::default()).unwrap();
    check(
        Notify,
        pair(routed, 4),
        Errno::EINVAL,
        "the connection is in state REQ_SENT, and the call needs REP_SENT or MRA_REP_RCVD",
    );
    ucma.cm().remove_device(INTERFACE.device);
    check(Disconnect, pair(routed, 0), Errno::ENXIO, "the id's device was removed");
}

#[test]
fn a_request_lost_to_a_full_backlog_is_reported() {
    let (host, ucma, channel) = listening();
    for (qp_num, dropped) in [(17, &[][..]), (18, &[(IdNumber(1), 1)])] {
        let params = ConnParams { qp_num, ..ConnParams::default() };
        channel.connect(ready_to_connect(&ucma, &channel), &params).unwrap();
        let (envelope, request) = host.sent.lock().unwrap().pop().unwrap();
        ucma.cm().receive(&envelope, &request);
        assert_eq!(*host.dropped.lock().unwrap(), dropped);
    }
}
