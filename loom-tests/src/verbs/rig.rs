//! A device with one QP that is ready to receive, its CQ and channel, and one region.

use softcm_abi::{
    Access, Mtu, QpMask, QpState, QpType, Span, ibv_ah_attr, ibv_qp_attr, ibv_qp_cap,
};
use softcm_sync::Arc;
use softcm_verbs::{
    Backlog, ChannelId, CqId, Direction, Engine, Flags, Header, Local, Notifier, Op, PathSummary,
    Plug, Psn, QpSpec, Qpn, ReceiveTarget, RegionSpec, SharedEngine, Transfer,
};
use std::net::Ipv6Addr;

use super::host::{Exposed, PEER, Process};
use crate::model::{Log, Unseen};

const PEER_QP: Qpn = Qpn(5);
#[expect(unsafe_code, reason = "a region needs a span")]
// SAFETY: the model's host never follows an address.
const REGION: Span = unsafe { Span::new(0x1000, 8) };

/// Whether the channel's descriptor would be readable.
impl Notifier for Unseen<bool> {
    fn event_queued(&self) {
        self.with(|is_readable| *is_readable = true);
    }

    fn drained(&self) {
        self.with(|is_readable| *is_readable = false);
    }
}

pub(super) struct Rig {
    pub(super) device: SharedEngine<Process>,
    pub(super) exposed: Arc<Exposed>,
    pub(super) channel: ChannelId,
    pub(super) readable: Unseen<bool>,
    pub(super) cq: CqId,
    pub(super) backlog: Backlog,
    pub(super) qp: Qpn,
    pub(super) key: u32,
    pub(super) log: Log,
}

fn make_ready(engine: &mut Engine<Process>, qp: Qpn) {
    let attributes = |state: QpState| ibv_qp_attr {
        qp_state: state as u32,
        port_num: 1,
        qp_access_flags: Access::REMOTE_WRITE.bits(),
        path_mtu: Mtu::B256 as u32,
        dest_qp_num: PEER_QP.0,
        ah_attr: ibv_ah_attr { is_global: 1, port_num: 1, ..Default::default() },
        ..Default::default()
    };
    let init = QpMask::PKEY_INDEX | QpMask::PORT | QpMask::ACCESS_FLAGS;
    let path = QpMask::AV | QpMask::PATH_MTU | QpMask::DEST_QPN | QpMask::RQ_PSN;
    let ready = path | QpMask::MAX_DEST_RD_ATOMIC | QpMask::MIN_RNR_TIMER;
    for (state, mask) in [(QpState::Init, init), (QpState::Rtr, ready)] {
        engine.modify_qp(qp, &attributes(state), (mask | QpMask::STATE).bits()).unwrap();
    }
}

impl Rig {
    pub(super) fn new() -> Arc<Self> {
        let (exposed, readable) = (Exposed::new(), Unseen::<bool>::default());
        let device = SharedEngine::new(Process { exposed: exposed.clone(), answers: Vec::new() });
        let mut engine = device.lock();
        let context = engine.open(Plug(1), Arc::new(Unseen::<bool>::default())).unwrap();
        let pd = engine.alloc_pd(context).unwrap();
        let channel = engine.create_channel(context, Arc::new(readable.clone())).unwrap();
        let (cq, _, backlog) = engine.create_cq(context, 4, Some(channel), 0).unwrap();
        let spec = QpSpec {
            service: QpType::RC,
            pd,
            send_cq: cq,
            recv_cq: cq,
            srq: None,
            cap: ibv_qp_cap { max_recv_wr: 1, ..Default::default() },
            signal_all: false,
            cookie: 0,
        };
        let (qp, _) = engine.create_qp(spec).unwrap();
        make_ready(&mut engine, qp);
        engine.post_recv(ReceiveTarget::Qp(qp), 1, &[], None).unwrap();
        let access = (Access::LOCAL_WRITE | Access::REMOTE_WRITE).bits();
        let region = RegionSpec { pd, span: REGION, iova: REGION.address(), access };
        let key = engine.register(region).unwrap();
        drop(engine);
        let log = Log::default();
        Arc::new(Self { device, exposed, channel, readable, cq, backlog, qp, key, log })
    }

    fn receive(&self, op: Op, payload: &[u8]) {
        let header = Header {
            op: op as u8,
            flags: (Flags::FIRST | Flags::LAST | Flags::ACK_WANTED).bits(),
            service: QpType::RC.0,
            dest_qp: self.qp.0,
            src_qp: PEER_QP.0,
            key: self.key,
            length: payload.len() as u32,
            address: REGION.address(),
            ..Header::default()
        };
        let mut engine = self.device.lock();
        engine.receive(PEER, &header, payload);
        engine.flush_acks();
    }

    /// An empty message arrives, and completes the one receive.
    pub(super) fn receive_send(&self) {
        self.receive(Op::Send, &[]);
    }

    pub(super) fn receive_write(&self) {
        self.receive(Op::Write, &[0; REGION.length() as usize]);
    }

    /// Gives whether the peer's write reached the memory.
    pub(super) fn write_from_peer(&self) -> bool {
        self.exposed.write_from_peer(&Transfer {
            direction: Direction::Write { first_psn: Psn::new(0) },
            service: QpType::RC,
            own_qp: PEER_QP,
            peer_qp: self.qp,
            path: PathSummary::new(Ipv6Addr::LOCALHOST, Ipv6Addr::LOCALHOST, Mtu::B256),
            key: self.key,
            address: REGION.address(),
            length: REGION.length() as u32,
            local: Local::Memory(&[]),
        })
    }
}
