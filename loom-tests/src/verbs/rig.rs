//! A device with one QP that is ready to receive, its CQ and channel, and one region.

use softcm_abi::{
    Access, Mtu, QpMask, QpState, QpType, SendFlags, Span, WrOpcode, ibv_ah_attr, ibv_qp_attr,
    ibv_qp_cap,
};
use softcm_sync::Arc;
use softcm_verbs::{
    Backlog, ChannelId, ContextId, CqId, Engine, Flags, Header, Notifier, Op, PdId, Plug, Psn,
    QpSpec, Qpn, ReceiveTarget, RegionSpec, Result, SendData, SendRequest, SharedEngine, SrqId,
    Syndrome, Target,
};

use super::host::{PEER, Process};
use crate::shm::exposed::{ADDRESSES, Copier, Exposed, LENGTH, PEER_QP};
use crate::watching::{Descriptor, Log};

pub(super) const DEVICE: Plug = Plug(1);
#[expect(unsafe_code, reason = "a region needs a span")]
// SAFETY: the model's host never follows an address.
pub(super) const REGION: Span = unsafe { Span::new(ADDRESSES[0], LENGTH as u64) };

impl Notifier for Descriptor {
    fn event_queued(&self) {
        self.set();
    }

    fn drained(&self) {
        self.clear();
    }
}

pub(super) struct Rig {
    pub(super) device: SharedEngine<Process>,
    pub(super) exposed: Arc<Exposed>,
    pub(super) context: ContextId,
    pub(super) async_descriptor: Descriptor,
    pub(super) pd: PdId,
    pub(super) channel: ChannelId,
    pub(super) descriptor: Descriptor,
    pub(super) cq: CqId,
    pub(super) backlog: Backlog,
    pub(super) qp: Qpn,
    pub(super) key: u32,
    pub(super) log: Log,
}

pub(super) fn address() -> ibv_ah_attr {
    ibv_ah_attr { is_global: 1, port_num: 1, ..Default::default() }
}

pub(super) fn qp_spec(pd: PdId, cq: CqId, srq: Option<SrqId>) -> QpSpec {
    let cap = ibv_qp_cap { max_send_wr: 2, max_recv_wr: 3, ..Default::default() };
    QpSpec {
        service: QpType::RC,
        pd,
        send_cq: cq,
        recv_cq: cq,
        srq,
        cap,
        signal_all: true,
        cookie: 0,
    }
}

pub(super) fn region_spec(pd: PdId, access: Access) -> RegionSpec {
    RegionSpec { pd, span: REGION, iova: REGION.address(), access: access.bits() }
}

pub(super) fn make_ready(engine: &mut Engine<Process>, qp: Qpn) {
    let attributes = |state: QpState| ibv_qp_attr {
        qp_state: state as u32,
        port_num: 1,
        qp_access_flags: Access::REMOTE_WRITE.bits(),
        path_mtu: Mtu::B256 as u32,
        dest_qp_num: PEER_QP.0,
        ah_attr: address(),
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
        let (exposed, [descriptor, async_descriptor]) =
            (Exposed::new(1), <[Descriptor; 2]>::default());
        let device = SharedEngine::new(Process {
            exposed: exposed.clone(),
            answers: Vec::new(),
            wants_timers_run: false,
        });
        let mut engine = device.lock();
        let context = engine.open(DEVICE, Arc::new(async_descriptor.clone())).unwrap();
        let pd = engine.alloc_pd(context).unwrap();
        let channel = engine.create_channel(context, Arc::new(descriptor.clone())).unwrap();
        let (cq, _, backlog) = engine.create_cq(context, 4, Some(channel), 0).unwrap();
        let (qp, _) = engine.create_qp(qp_spec(pd, cq, None)).unwrap();
        make_ready(&mut engine, qp);
        engine.post_recv(ReceiveTarget::Qp(qp), 1, &[], None).unwrap();
        let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::MW_BIND;
        let key = engine.register(region_spec(pd, access)).unwrap();
        drop(engine);
        Arc::new(Self {
            device,
            exposed,
            context,
            async_descriptor,
            pd,
            channel,
            descriptor,
            cq,
            backlog,
            qp,
            key,
            log: Log::default(),
        })
    }

    pub(super) fn make_ready_to_send(&self) {
        let attributes =
            ibv_qp_attr { qp_state: QpState::Rts as u32, rnr_retry: 7, ..Default::default() };
        let retries = QpMask::TIMEOUT | QpMask::RETRY_CNT | QpMask::RNR_RETRY;
        let mask = QpMask::STATE | QpMask::SQ_PSN | QpMask::MAX_QP_RD_ATOMIC | retries;
        self.device.lock().modify_qp(self.qp, &attributes, mask.bits()).unwrap();
    }

    /// Posts a request with no data.
    pub(super) fn post(&self, opcode: WrOpcode, target: Target) -> Result<()> {
        let (flags, data) = (SendFlags::empty(), SendData::Registered(Default::default()));
        let request = SendRequest { wr_id: 2, opcode, flags, word: 0, target, data };
        self.device.lock().post_send(self.qp, request)
    }

    /// The next packet that `qp` expects arrives.
    pub(super) fn receive(&self, qp: Qpn, op: Op, payload: &[u8]) {
        let mut engine = self.device.lock();
        let header = Header {
            op: op as u8,
            flags: (Flags::FIRST | Flags::LAST | Flags::ACK_WANTED).bits(),
            service: QpType::RC.0,
            dest_qp: qp.0,
            src_qp: PEER_QP.0,
            psn: Psn::new(engine.query_qp(qp).map_or(0, |attributes| attributes.rq_psn)),
            key: self.key,
            length: payload.len() as u32,
            address: REGION.address(),
            ..Header::default()
        };
        engine.receive(PEER, &header, payload);
        engine.flush_acks();
    }

    /// The peer has no receive for the first send, so the QP starts a timer.
    pub(super) fn receive_not_ready(&self) {
        let header = Header {
            op: Op::Ack as u8,
            service: QpType::RC.0,
            syndrome: Syndrome::NotReady(1).to_raw(),
            dest_qp: self.qp.0,
            src_qp: PEER_QP.0,
            ..Header::default()
        };
        self.device.lock().receive(PEER, &header, &[]);
    }

    /// An empty message arrives, and completes a receive.
    pub(super) fn receive_send(&self) {
        self.receive(self.qp, Op::Send, &[]);
    }

    pub(super) fn receive_write(&self) {
        self.receive(self.qp, Op::Write, &[0; LENGTH as usize]);
    }

    /// Gives whether the peer's write reached the memory.
    pub(super) fn write_from_peer(&self) -> bool {
        let copier = Copier { thread: 0, slot: 0 };
        self.exposed.write_from_peer(copier, self.qp, self.key, REGION.address())
    }
}
