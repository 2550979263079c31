//! Two nodes in one process: what they do after a panic, and at moments too brief for a program to meet.

use crate::{EventNotifier, Node};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softcm_abi::Errno;
use softcm_cm_core::DeviceId;
use softcm_cm_core::host::{Envelope, Peer};
use softcm_fabric::{Folder, ProcessId, Registry};
use softcm_hooks::{Address, Attempt, Call, Direction, Hooks, Notice, Request, Target};
use softcm_sync::Arc;
use softcm_verbs::{Header, Notifier, Observation, Plug, QpSpec, Qpn};
use softcm_wire::cm::MadBytes;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;
use zerocopy::IntoBytes;

const PATIENCE: Duration = Duration::from_secs(60);
const POISON: u8 = 0xbd;

/// Panics at a poisoned message or a failed request, and reports the first byte of other messages.
struct Fragile(Sender<u8>);

impl Hooks for Fragile {
    fn call_site(&'static self) -> softcm_verbs::CallSite {
        softcm_verbs::CallSite::default()
    }

    fn watches_memory(&self) -> bool {
        false
    }

    fn time_scale(&self) -> u32 {
        1
    }

    fn admit(&'static self, _: Attempt<'_>) -> Result<(), Errno> {
        Ok(())
    }

    fn may_watch_work(&'static self) -> bool {
        false
    }

    fn watches_work(&'static self) -> bool {
        false
    }

    fn admit_work(&'static self, _: Address, _: Request<'_>) -> Option<softcm_verbs::WorkFault> {
        None
    }

    fn carry(&'static self, _: Direction, _: &Envelope, mad: &MadBytes) {
        assert_ne!(mad[0], POISON, "a planted panic");
        self.0.send(mad[0]).unwrap();
    }

    fn notice(&'static self, notice: Notice<'_>) {
        let is_failure = matches!(notice, Notice::Verbs(Observation::RequestFailed { .. }));
        assert!(!is_failure, "a planted panic");
    }

    fn begin_wait(&'static self, _: Call, _: Target) -> bool {
        false
    }
}

struct Pair {
    sender: Arc<Node>,
    receiver: Arc<Node>,
    arrivals: Receiver<u8>,
    _folder: tempfile::TempDir,
}

impl Pair {
    fn new() -> Self {
        let (folder, (report, arrivals)) = (tempfile::tempdir().unwrap(), channel());
        let fabric = Folder::at(folder.path());
        Registry::create(&fabric).unwrap();
        let join = |hooks| Node::join(&fabric, |_| Ok(hooks)).unwrap().start(|_, _| {}).unwrap();
        let receiver = join(Some(Box::leak(Box::new(Fragile(report)))));
        Self { sender: join(None), receiver, arrivals, _folder: folder }
    }

    fn receiver_id(&self) -> ProcessId {
        self.receiver.cm_host.common.id
    }

    fn send_message(&self, first_byte: u8) {
        let (address, peer) = ([127, 0, 0, 1].into(), Peer(self.receiver_id().0.into()));
        let envelope =
            Envelope { device: DeviceId(0), source: address, destination: address, peer };
        self.sender.pass_on(Direction::Leaving, &envelope, &[first_byte; size_of::<MadBytes>()]);
    }

    /// A datagram QP of the receiver's, with no receive posted.
    fn starved_qp(&self) -> Qpn {
        use softcm_abi::{QpMask as M, QpState, QpType, ibv_qp_attr};
        self.receiver.with_engine(|engine| {
            let context = engine.open(Plug(0), EventNotifier::new().unwrap().0).unwrap();
            let (pd, cq) = (
                engine.alloc_pd(context).unwrap(),
                engine.create_cq(context, 1, None, 0).unwrap().0,
            );
            let (service, cap) = (QpType::UD, Default::default());
            let spec = QpSpec {
                service,
                pd,
                send_cq: cq,
                recv_cq: cq,
                srq: None,
                cap,
                signal_all: false,
                cookie: 0,
            };
            let qp = engine.create_qp(spec).unwrap().0;
            for (state, mask) in
                [(QpState::Init, M::PKEY_INDEX | M::PORT | M::QKEY), (QpState::Rtr, M::empty())]
            {
                let wanted =
                    ibv_qp_attr { qp_state: state as u32, port_num: 1, ..Default::default() };
                engine.modify_qp(qp, &wanted, (mask | M::STATE).bits()).unwrap();
            }
            qp
        })
    }
}

#[test]
fn messages_go_on_after_a_panic_in_delivering_one() {
    let pair = Pair::new();
    [1, POISON, 2, 3].into_iter().for_each(|byte| pair.send_message(byte));
    assert_eq!([(); 3].map(|()| pair.arrivals.recv_timeout(PATIENCE)), [1, 2, 3].map(Ok));
}

#[test]
fn a_link_is_read_again_after_a_panic_in_the_engine() {
    let pair = Pair::new();
    let header = Header {
        service: softcm_abi::QpType::UD.0,
        dest_qp: pair.starved_qp().0,
        ..Header::default()
    };
    let mut ipv6_header = [0; softcm_verbs::GRH_LEN];
    ipv6_header[0] = 0x60;
    pair.sender.with_engine(|engine| {
        let kind = softcm_fabric::Record::PACKET;
        engine.host().links.send_control(pair.receiver_id(), kind, header.as_bytes(), &ipv6_header);
    });
    pair.send_message(1);
    assert_eq!(pair.arrivals.recv_timeout(PATIENCE), Ok(1));
}

#[test]
fn a_descriptor_becomes_readable_after_a_panic_in_its_watcher() {
    let (notifier, descriptor) = EventNotifier::new().unwrap();
    catch_unwind(AssertUnwindSafe(|| notifier.watched(|| panic!("a planted panic")))).unwrap_err();
    notifier.event_queued();
    let mut watched = [PollFd::new(&descriptor, PollFlags::IN)];
    assert_eq!(poll(&mut watched, Some(&Timespec::default())), Ok(1));
}

#[test]
fn a_process_that_has_ended_direct_copies_makes_none_over_old_links_or_new() {
    let can_copy = |pair: &Pair| {
        pair.send_message(1);
        assert_eq!(pair.arrivals.recv_timeout(PATIENCE), Ok(1));
        let sender = pair.sender.cm_host.common.id;
        pair.receiver.with_engine(|engine| engine.host().links.can_copy_with(sender))
    };
    let (linked, unlinked) = (Pair::new(), Pair::new());
    assert!(can_copy(&linked));
    for pair in [linked, unlinked] {
        pair.receiver.end_direct_copies();
        assert!(!can_copy(&pair));
    }
}

#[test]
fn a_request_waits_for_a_listener_that_came_just_after_the_look_for_one() {
    use softcm_cm_core::host::Host;
    use softcm_cm_core::{PortSpace, QpType};
    let (pair, space) = (Pair::new(), PortSpace::Tcp);
    let host = &pair.sender.cm_host;
    let device = host.serving_device.lock().unwrap();
    for (port, owner, waits) in [(7000, &pair.receiver, true), (7001, &pair.sender, false)] {
        let address = std::net::SocketAddr::from(([127, 0, 0, 1], port));
        let nobody = host.listener(device, space, address);
        let listener = owner.ucma.cm().create_id(space, QpType::RC);
        listener.bind(address).unwrap();
        listener.listen().unwrap();
        assert_eq!(host.listener_may_be_late(nobody, device, space, address), waits);
        let found = host.listener(device, space, address);
        assert!(!host.listener_may_be_late(found, device, space, address));
    }
}
