//! One engine, with the objects that every test needs.

use super::host::{BASE, MEMORY, PORT_MTU, TestHost, gid};
use softcm_abi::*;
use softcm_sync::{Arc, BiasedGuard};
use softcm_verbs::*;

pub const QKEY: u32 = 0x0123_4567;
/// Just short of where sequence numbers wrap, so that most tests cross it.
pub const FIRST_PSN: u32 = 0xff_fff8;
pub const EVERYTHING: Access = Access::LOCAL_WRITE
    .union(Access::REMOTE_WRITE)
    .union(Access::REMOTE_READ)
    .union(Access::REMOTE_ATOMIC)
    .union(Access::FLUSH_GLOBAL)
    .union(Access::MW_BIND);

struct Mute;

impl Notifier for Mute {
    fn event_queued(&self) {}
    fn drained(&self) {}
}

pub struct Side {
    pub device: SharedEngine<TestHost>,
    pub pd: PdId,
    pub cq: CqId,
    pub context: ContextId,
    /// The local key for all of the memory, with every right.
    pub key: u32,
    pub card: Card,
    index: usize,
}

/// What `rdma_connect` would choose, but for a shorter RNR timer.
pub fn usual_attributes() -> ibv_qp_attr {
    ibv_qp_attr {
        port_num: 1,
        qkey: QKEY,
        qp_access_flags: EVERYTHING.bits(),
        path_mtu: PORT_MTU as u32,
        rq_psn: FIRST_PSN,
        sq_psn: FIRST_PSN,
        max_rd_atomic: 4,
        max_dest_rd_atomic: 4,
        min_rnr_timer: 12,
        timeout: 17,
        retry_cnt: 7,
        rnr_retry: 7,
        ..Default::default()
    }
}

impl Side {
    pub fn new(index: usize, route: Route) -> Self {
        Self::with_card(index, route, Card::DEFAULT)
    }

    pub fn with_card(index: usize, route: Route, card: Card) -> Self {
        let mut host = TestHost::new(index, route);
        host.card = card;
        let device = SharedEngine::new(host);
        let mut engine = device.lock();
        let context = engine.open(Plug(0), Arc::new(Mute)).unwrap();
        let pd = engine.alloc_pd(context).unwrap();
        let (cq, ..) = engine.create_cq(context, 4096, None, 0).unwrap();
        drop(engine);
        let side = Self { device, pd, cq, context, key: 0, card, index };
        Self { key: side.register(0, MEMORY, EVERYTHING), ..side }
    }

    pub fn engine(&self) -> BiasedGuard<'_, Engine<TestHost>> {
        self.device.lock()
    }

    /// Replaces the CQ with one that has a channel.
    pub fn add_channel(&mut self) -> ChannelId {
        let mut engine = self.device.lock();
        let channel = engine.create_channel(self.context, Arc::new(Mute)).unwrap();
        (self.cq, ..) = engine.create_cq(self.context, 4096, Some(channel), 0).unwrap();
        channel
    }

    pub fn register(&self, offset: usize, length: usize, access: Access) -> u32 {
        // SAFETY: the test host takes an address for an index into its own vector.
        let span = unsafe { Span::new(BASE + offset as u64, length as u64) };
        let spec = RegionSpec { pd: self.pd, span, iova: span.address(), access: access.bits() };
        self.engine().register(spec).unwrap()
    }

    pub fn create_qp(&self, service: QpType, srq: Option<SrqId>) -> Qpn {
        let cap = ibv_qp_cap {
            max_send_wr: 255,
            max_recv_wr: 255,
            max_send_sge: 4,
            max_recv_sge: 4,
            max_inline_data: self.card.max_inline.min(512),
        };
        let (pd, send_cq, recv_cq) = (self.pd, self.cq, self.cq);
        let spec = QpSpec { service, pd, send_cq, recv_cq, srq, cap, signal_all: false, cookie: 0 };
        self.engine().create_qp(spec).unwrap().0
    }

    pub fn address_of_peer(&self) -> ibv_ah_attr {
        let grh =
            ibv_global_route { dgid: ibv_gid(gid(1 - self.index).octets()), ..Default::default() };
        ibv_ah_attr { grh, is_global: 1, port_num: 1, ..Default::default() }
    }

    /// Takes a new QP to RTS.
    pub fn start_qp(&self, qp: Qpn, service: QpType, peer: Qpn, attributes: ibv_qp_attr) {
        use QpMask as M;
        let mut ah_attr = self.address_of_peer();
        ah_attr.grh.sgid_index = attributes.ah_attr.grh.sgid_index;
        let attributes = ibv_qp_attr { dest_qp_num: peer.0, ah_attr, ..attributes };
        let path = M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN;
        let [init, rtr, rts] = match service {
            QpType::UC => [M::ACCESS_FLAGS, path, M::empty()],
            QpType::RC => [
                M::ACCESS_FLAGS,
                path | M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER,
                M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC,
            ],
            _ => [M::QKEY, M::empty(), M::empty()],
        };
        for (state, mask) in [
            (QpState::Init, init | M::PKEY_INDEX | M::PORT),
            (QpState::Rtr, rtr),
            (QpState::Rts, rts | M::SQ_PSN),
        ] {
            let wanted = ibv_qp_attr { qp_state: state as u32, ..attributes };
            self.engine().modify_qp(qp, &wanted, (mask | M::STATE).bits()).unwrap();
        }
    }

    pub fn move_to(&self, qp: Qpn, state: QpState) {
        let wanted = ibv_qp_attr { qp_state: state as u32, ..Default::default() };
        self.engine().modify_qp(qp, &wanted, QpMask::STATE.bits()).unwrap();
    }

    pub fn state(&self, qp: Qpn) -> QpState {
        QpState::from_raw(self.engine().query_qp(qp).unwrap().qp_state).unwrap()
    }

    pub fn element(&self, offset: usize, length: usize) -> ibv_sge {
        ibv_sge { addr: BASE + offset as u64, length: length as u32, lkey: self.key }
    }

    /// What a peer names to reach `offset` here.
    pub fn target(&self, offset: usize) -> Target {
        Target::Memory { address: BASE + offset as u64, key: self.card.rkey_of(self.key) }
    }

    pub fn atomic_target(&self, offset: usize, operand: u64, compare: u64) -> Target {
        let key = self.card.rkey_of(self.key);
        Target::Atomic { address: BASE + offset as u64, key, operand, compare }
    }

    /// A signalled request for `length` bytes at `offset` here.
    pub fn request(
        &self,
        wr_id: u64,
        opcode: WrOpcode,
        (offset, length): (usize, usize),
        target: Target,
    ) -> SendRequest {
        let data = SendData::One(self.element(offset, length));
        SendRequest { wr_id, opcode, flags: SendFlags::SIGNALED, word: 0, target, data }
    }

    pub fn post(&self, qp: Qpn, request: SendRequest) {
        self.engine().post_send(qp, request).unwrap();
    }

    pub fn send(&self, qp: Qpn, wr_id: u64, range: (usize, usize)) {
        self.post(qp, self.request(wr_id, WrOpcode::Send, range, Target::None));
    }

    pub fn post_recv(&self, qp: Qpn, wr_id: u64, (offset, length): (usize, usize)) {
        self.engine()
            .post_recv(ReceiveTarget::Qp(qp), wr_id, &[self.element(offset, length)], None)
            .unwrap();
    }

    /// Fills a range with bytes that no other `seed` or position repeats for long.
    pub fn fill(&self, (offset, length): (usize, usize), seed: u64) -> Vec<u8> {
        let mut random = super::Random(seed);
        let bytes: Vec<u8> = (0..length).map(|_| random.below(255) as u8 + 1).collect();
        self.engine().host().memory[offset..][..length].copy_from_slice(&bytes);
        bytes
    }

    pub fn bytes(&self, (offset, length): (usize, usize)) -> Vec<u8> {
        self.engine().host().memory[offset..][..length].to_vec()
    }

    pub fn word(&self, offset: usize) -> u64 {
        u64::from_ne_bytes(self.bytes((offset, 8)).try_into().unwrap())
    }

    pub fn is_untouched(&self) -> bool {
        self.engine().host().memory == vec![0; MEMORY]
    }

    pub fn completions(&self) -> Vec<ibv_wc> {
        let mut all = Vec::new();
        self.engine().poll_cq(self.cq, usize::MAX, |completion| all.push(completion)).unwrap();
        all
    }

    pub fn outcomes(&self) -> Vec<(u64, WcStatus)> {
        let outcome = |wc: ibv_wc| (wc.wr_id, WcStatus::from_raw(wc.status).unwrap());
        self.completions().into_iter().map(outcome).collect()
    }

    pub fn events(&self) -> Vec<EventType> {
        let next = || self.engine().take_async_event(self.context).ok().map(|event| event.kind);
        std::iter::from_fn(next).collect()
    }

    pub fn send_failures(&self) -> Vec<SendFailure> {
        std::mem::take(&mut self.engine().host().send_failures)
    }

    pub fn request_failures(&self) -> Vec<RequestFailure> {
        std::mem::take(&mut self.engine().host().request_failures)
    }

    pub fn incidents(&self) -> Vec<Incident> {
        std::mem::take(&mut self.engine().host().incidents)
    }
}
