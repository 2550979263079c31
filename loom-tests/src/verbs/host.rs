//! A verbs host that publishes its keys as the fabric does.

use std::net::Ipv6Addr;
use std::time::Duration;

use softcm_abi::{Mtu, Span, ibv_ah_attr};
use softcm_shm::published::Withdrawn;
use softcm_sync::Arc;
use softcm_verbs::{
    AtomicOp, Fault, Grant, Header, Host, Part, Path, Plug, Port, PublishedQp, Qpn, Refused,
    Result, Route, Syndrome, Transfer,
};

use crate::shm::exposed::Exposed;

pub(super) const PEER: Route = Route::Local(1);

pub(super) struct Process {
    pub(super) exposed: Arc<Exposed>,
    /// What the packets that it sent said.
    pub(super) answers: Vec<Option<Syndrome>>,
    pub(super) wants_timers_run: bool,
}

impl Host for Process {
    fn now(&self) -> Duration {
        Duration::ZERO
    }

    fn wake_at(&mut self, _deadline: Duration) {
        self.wants_timers_run = true;
    }

    fn write(&mut self, to: Span, _bytes: &[u8]) -> std::result::Result<(), Fault> {
        self.exposed.buffer_at(to.address()).touch();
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
        self.exposed.take_back(Withdrawn::Key(key));
    }

    fn publish_qp(&mut self, qp: Qpn, published_qp: &PublishedQp) {
        self.exposed.table.publish_qp(qp, published_qp);
    }

    fn withdraw_qp(&mut self, qp: Qpn) {
        self.exposed.take_back(Withdrawn::Qp(qp));
    }
}
