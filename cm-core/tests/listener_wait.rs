//! A request waits a moment for a listener that the host says may be late.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use softcm_cm_core::host::{
    ClaimId, Envelope, Host, Interface, Peer, PortClaim, PortPolicy, Resolution,
};
use softcm_cm_core::{
    Cm, CommId, ConnParams, Device, DeviceId, Flow, Id, PortSpace, QpType, Result,
};
use softcm_wire::cm::MadBytes;

const OURSELVES: Peer = Peer(1);
const SERVER: Peer = Peer(2);
const INTERFACE: Interface = Interface { device: DeviceId(1), gid_index: 0, mtu: 5, hop_limit: 64 };

/// A clock that jumps from one deadline to the next, and a server that listens at a given time.
#[derive(Default)]
struct Script {
    listens_at: Duration,
    now: Mutex<Duration>,
    wake: Mutex<Duration>,
    sent: Mutex<Vec<(u128, Peer)>>,
}

impl Host for Script {
    fn now(&self) -> Duration {
        *self.now.lock().unwrap()
    }

    fn wake_at(&self, deadline: Duration) {
        *self.wake.lock().unwrap() = deadline;
    }

    fn send(&self, envelope: &Envelope, _: &MadBytes) {
        self.sent.lock().unwrap().push((self.now().as_millis(), envelope.peer));
    }

    fn listener(&self, _: DeviceId, _: PortSpace, _: SocketAddr) -> Peer {
        if self.now() < self.listens_at { OURSELVES } else { SERVER }
    }

    fn listener_may_be_late(&self, _: Peer, _: DeviceId, _: PortSpace, _: SocketAddr) -> bool {
        self.now() < self.listens_at
    }

    fn next_comm_id(&self) -> CommId {
        CommId(1)
    }

    fn random(&self) -> u32 {
        0
    }

    fn interface(&self, _: IpAddr, _: u32) -> Result<Interface> {
        Ok(INTERFACE)
    }

    fn resolve(&self, _: Option<IpAddr>, destination: SocketAddr) -> Resolution {
        Resolution::Found { source: destination.ip(), interface: INTERFACE }
    }

    fn port_policy(&self) -> PortPolicy {
        PortPolicy::default()
    }

    fn claim_port(&self, _: &PortClaim) -> Result<ClaimId> {
        Ok(ClaimId(0))
    }

    fn replace_port(&self, _: ClaimId, _: &PortClaim) -> Result<()> {
        Ok(())
    }

    fn release_port(&self, _: ClaimId) {}
}

fn connecting(listens_at_ms: u64) -> (Arc<Script>, Cm, Id) {
    let listens_at = Duration::from_millis(listens_at_ms);
    let script = Arc::new(Script { listens_at, ..Script::default() });
    let cm = Cm::new(script.clone());
    cm.add_device(Device { id: INTERFACE.device, guid: 1, index: 1 });
    let id = cm.create_id(PortSpace::Tcp, QpType::RC);
    id.set_handler(|_, _| Flow::Continue).unwrap();
    id.resolve_addr(None, (Ipv4Addr::new(10, 0, 0, 1), 7000), Duration::from_secs(1)).unwrap();
    cm.run_pending();
    id.resolve_route(Duration::from_secs(1)).unwrap();
    cm.run_pending();
    id.connect(&ConnParams::default()).unwrap();
    (script, cm, id)
}

/// When the first two copies of the request went, in milliseconds, and to whom.
fn transmissions(listens_at_ms: u64) -> Vec<(u128, Peer)> {
    let (script, cm, _id) = connecting(listens_at_ms);
    while script.sent.lock().unwrap().len() < 2 {
        *script.now.lock().unwrap() = *script.wake.lock().unwrap();
        cm.run_timers();
    }
    script.sent.lock().unwrap().clone()
}

#[test]
fn a_request_goes_when_its_listener_appears_or_the_grace_ends() {
    assert_eq!(transmissions(0), [(0, SERVER), (4608, SERVER)]);
    assert_eq!(transmissions(3), [(4, SERVER), (4612, SERVER)]);
    assert_eq!(transmissions(99), [(100, SERVER), (4708, SERVER)]);
    assert_eq!(transmissions(101), [(100, OURSELVES), (4708, SERVER)]);
}

#[test]
fn a_request_that_is_given_up_goes_before_its_rejection() {
    let (script, _cm, id) = connecting(50);
    assert_eq!(*script.sent.lock().unwrap(), []);
    drop(id);
    assert_eq!(*script.sent.lock().unwrap(), [(0, OURSELVES); 2]);
}
