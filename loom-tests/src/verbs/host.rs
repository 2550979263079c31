//! A verbs host with one word of memory, which publishes its keys as the fabric does.

use std::net::Ipv6Addr;
use std::time::Duration;

use softcm_abi::{Mtu, Span, ibv_ah_attr};
use softcm_sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use softcm_sync::atomic::{AtomicBool, AtomicU64, fence};
use softcm_sync::{Arc, thread};
use softcm_verbs::{
    AtomicOp, Fault, Grant, Header, Host, Part, Path, Plug, Port, PublishedQp, Qpn, Refused,
    Result, Route, Syndrome, Transfer,
};

use softcm_shm::published::{self, SLOT_LENGTH, SLOT_WORDS, Shape, Table, Withdrawn};

pub(super) const PEER: Route = Route::Local(1);
/// What an incoming write leaves in the memory.
pub(super) const WRITTEN: u64 = 1;

pub(crate) type Atomics = Arc<[AtomicU64]>;

pub(crate) fn zeroed(words: usize) -> Atomics {
    (0..words).map(|_| AtomicU64::new(0)).collect()
}

/// What the peer's process can reach.
pub(super) struct Exposed {
    pub(super) memory: AtomicU64,
    table: Table<Atomics>,
    slot: Atomics,
    /// Stands for what `/proc` says of the peer's thread.
    is_in_kernel: AtomicBool,
}

impl Exposed {
    pub(super) fn new() -> Arc<Self> {
        let shape = Shape { keys: 1, qps: 1 };
        Arc::new(Self {
            memory: AtomicU64::new(0),
            table: Table::new(zeroed(shape.words()), shape),
            slot: zeroed(SLOT_WORDS),
            is_in_kernel: AtomicBool::new(false),
        })
    }

    /// The peer's side of a write without the owner's help.
    pub(super) fn write_from_peer(&self, transfer: &Transfer<'_>) -> bool {
        self.table
            .transfer_part(&self.slot, 1, transfer, 0..transfer.length, || self.process_vm_writev())
    }

    /// Linux's part: the thread is seen to run before the kernel reads the `iovec`.
    fn process_vm_writev(&self) -> bool {
        self.is_in_kernel.store(true, Release);
        fence(SeqCst);
        let copies = self.slot[SLOT_LENGTH].load(Relaxed) > 0;
        if copies {
            self.memory.store(WRITTEN, Relaxed);
        }
        self.is_in_kernel.store(false, Release);
        copies
    }

    fn withdraw(&self, what: Withdrawn) {
        if self.table.withdraw(what) {
            published::revoke(&self.slot, what, |_thread| {
                let is_in_kernel = self.is_in_kernel.load(Acquire);
                if is_in_kernel {
                    thread::yield_now();
                }
                is_in_kernel
            });
        }
    }
}

pub(super) struct Process {
    pub(super) exposed: Arc<Exposed>,
    /// What the packets that it sent said.
    pub(super) answers: Vec<Option<Syndrome>>,
}

impl Host for Process {
    fn now(&self) -> Duration {
        Duration::ZERO
    }

    fn wake_at(&mut self, _deadline: Duration) {}

    fn write(&mut self, _to: Span, _bytes: &[u8]) -> std::result::Result<(), Fault> {
        self.exposed.memory.store(WRITTEN, Relaxed);
        Ok(())
    }

    fn atomic(&mut self, _word: Span, _op: AtomicOp) -> std::result::Result<u64, Fault> {
        Err(Fault)
    }

    fn claim_qpn_block(&mut self) -> Result<Qpn> {
        Ok(Qpn(softcm_verbs::limits::QPN_BLOCK))
    }

    fn port(&self, _device: Plug) -> Port {
        Port::active(Mtu::B256)
    }

    fn resolve(&mut self, _device: Plug, _address: &ibv_ah_attr) -> Result<Path> {
        let (source, destination) = (Ipv6Addr::LOCALHOST, Ipv6Addr::LOCALHOST);
        Ok(Path { source, destination, hop_limit: 1, traffic_class: 0, flow_label: 0 })
    }

    fn route(&mut self, _path: &Path, _qp: Qpn) -> Route {
        PEER
    }

    fn subscribe(&mut self, _group: Ipv6Addr, _member: bool) -> Result<()> {
        Ok(())
    }

    fn send(
        &mut self,
        to: Route,
        header: &Header,
        _payload: &[Part<'_>],
    ) -> std::result::Result<(), Refused> {
        self.send_control(to, header, &[]);
        Ok(())
    }

    fn send_control(&mut self, _to: Route, header: &Header, _payload: &[u8]) {
        self.answers.push(Syndrome::from_raw(header.syndrome));
    }

    fn can_transfer(&self, _peer: Route) -> bool {
        false
    }

    fn transfer(&mut self, _peer: Route, _transfer: &Transfer<'_>) -> bool {
        false
    }

    fn publish_key(&mut self, grant: &Grant) {
        self.exposed.table.publish_key(grant);
    }

    fn withdraw_key(&mut self, key: u32) {
        self.exposed.withdraw(Withdrawn::Key(key));
    }

    fn publish_qp(&mut self, qp: Qpn, published_qp: &PublishedQp) {
        self.exposed.table.publish_qp(qp, published_qp);
    }

    fn withdraw_qp(&mut self, qp: Qpn) {
        self.exposed.withdraw(Withdrawn::Qp(qp));
    }
}
