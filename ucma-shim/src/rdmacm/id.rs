//! Ids, and the destroy and the migrate that wait for acknowledgements.

use std::fmt;
use std::time::Duration;

#[cfg(doc)]
use softcm_cm_core::IdRef;
use softcm_cm_core::{Address, ConnParams, Errno, IdInfo, QpState, RejectReason, Result};
use softcm_sync::{Arc, Condvar, Mutex, MutexGuard};

use super::model::Wait;
use super::{EventChannel, Process};
use crate::{Channel, Handle, IdOption};

/// What librdmacm allocates for an id.
pub(super) struct Record {
    /// Its events carry this. A process counts its ids from 1.
    tag: u64,
    handle: Handle,
    state: Mutex<State>,
    acknowledged: Condvar,
}

struct State {
    channel: Channel,
    acknowledged: u32,
    context: u64,
    qp_num: Option<u32>,
    had_connect_error: bool,
    /// `rdma_destroy_id` has returned.
    is_freed: bool,
}

/// A `struct rdma_cm_id *`. Clones name the same id, and dropping one does nothing.
///
/// [`IdRef`] says what each call does, and in which order to make them.
///
/// # Panics
/// Every call panics once [`destroy`](Self::destroy) has returned, where C would use freed memory.
#[derive(Clone)]
pub struct CmId {
    process: Process,
    record: Arc<Record>,
}

impl fmt::Debug for CmId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "id {}", self.record.tag)
    }
}

impl PartialEq for CmId {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.record, &other.record)
    }
}

impl Eq for CmId {}

impl CmId {
    /// `make_handle` gets the tag for the id's events.
    pub(super) fn new(
        channel: &EventChannel,
        make_handle: impl FnOnce(u64) -> Result<Handle>,
    ) -> Result<Self> {
        let (process, channel) = (channel.process.clone(), channel.channel.clone());
        let mut heap = process.0.heap.lock();
        heap.last_tag += 1;
        let tag = heap.last_tag;
        drop(heap);
        let handle = make_handle(tag)?;
        let state = Mutex::new(State {
            channel,
            acknowledged: 0,
            context: 0,
            qp_num: None,
            had_connect_error: false,
            is_freed: false,
        });
        let record = Arc::new(Record { tag, handle, state, acknowledged: Condvar::new() });
        process.0.heap.lock().ids.insert(tag, record.clone());
        Ok(Self { process, record })
    }

    /// The id of a fetched event. It cannot have been freed, since the event is not yet acknowledged.
    pub(super) fn tagged(process: &Process, tag: u64) -> Self {
        let record = process.0.heap.lock().ids.get(&tag).cloned();
        let record = record.expect("an event was fetched for an id that has been freed");
        Self { process: process.clone(), record }
    }

    /// Fails, and leaves no id, if the device has been removed since the request came.
    pub(super) fn of_request(
        channel: &EventChannel,
        child: Handle,
        listener: &Self,
    ) -> Result<Self> {
        if let Err(errno) = channel.channel.query(child) {
            return channel.channel.destroy_id(child).and(Err(errno));
        }
        let id = Self::new(channel, |_| Ok(child))?;
        id.set_context(listener.context());
        Ok(id)
    }

    #[track_caller]
    fn state(&self) -> MutexGuard<'_, State> {
        let state = self.record.state.lock();
        if state.is_freed {
            drop(state);
            panic!("{self:?} was used after rdma_destroy_id had freed it");
        }
        state
    }

    #[track_caller]
    fn command<T>(&self, send: impl FnOnce(&Channel, Handle) -> Result<T>) -> Result<T> {
        let channel = self.state().channel.clone();
        send(&channel, self.record.handle)
    }

    /// For a command whose event needs no message. It is queued before the call returns.
    #[track_caller]
    fn local_work(&self, send: impl FnOnce(&Channel, Handle) -> Result<()>) -> Result<()> {
        self.command(send).inspect(|()| self.process.0.node.run_handlers())
    }

    pub(super) fn acknowledge(&self) {
        let mut state = self.state();
        state.acknowledged += 1;
        self.record.acknowledged.notify_all();
    }

    fn await_acks<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
        call: &str,
        fetched: u32,
    ) -> MutexGuard<'a, State> {
        while state.acknowledged < fetched {
            let acknowledged = state.acknowledged;
            let wait = Wait::begin(|| {
                format!(
                    "{call} waits: of the events of {self:?}, {fetched} were fetched and \
                     {acknowledged} acknowledged"
                )
            });
            state = self.record.acknowledged.wait(state);
            wait.end();
        }
        state
    }

    /// Answers a reply, if the id has a QP.
    pub(super) fn confirm_with_qp(&self) -> Option<Result<()>> {
        self.state().qp_num?;
        // librdmacm readies the QP first, so it sends no command to confirm if that fails.
        let confirmed = self.command(|channel, handle| {
            channel.qp_attr(handle, QpState::Rtr).and_then(|_| channel.establish(handle))
        });
        Some(confirmed.inspect_err(|_| self.state().had_connect_error = true))
    }

    pub(super) fn had_connect_error(&self) -> bool {
        self.state().had_connect_error
    }

    /// `rdma_destroy_id`: ends the id and discards its queued events. It then blocks until each event
    /// that was fetched for it has been acknowledged. A listener's events include its requests.
    #[track_caller]
    pub fn destroy(&self) -> Result<()> {
        let fetched = self.command(Channel::destroy_id)?;
        self.await_acks(self.state(), "rdma_destroy_id", fetched).is_freed = true;
        let _freed = self.process.0.heap.lock().ids.remove(&self.record.tag);
        Ok(())
    }

    /// `rdma_migrate_id`: moves the id and its queued events to `to`. It then blocks until as many of
    /// its events have been acknowledged as had been fetched.
    #[track_caller]
    pub fn migrate(&self, to: &EventChannel) -> Result<()> {
        let fetched = self.command(|from, handle| to.channel.migrate_id(handle, from))?;
        let mut state = self.state();
        state.channel = to.channel.clone();
        drop(self.await_acks(state, "rdma_migrate_id", fetched));
        Ok(())
    }

    /// `id->context`. It starts as zero, or for a request's id as its listener's.
    #[track_caller]
    pub fn context(&self) -> u64 {
        self.state().context
    }

    /// Sets `id->context`.
    #[track_caller]
    pub fn set_context(&self, context: u64) {
        self.state().context = context;
    }

    /// `rdma_create_qp`, for a QP that is only a number. [`connect`](Self::connect) and
    /// [`accept`](Self::accept) then send that number, and fetching the peer's reply confirms it.
    ///
    /// # Errors
    /// `EINVAL` if the id has a QP already, or no device.
    #[track_caller]
    pub fn create_qp(&self) -> Result<()> {
        self.command(|channel, handle| channel.qp_attr(handle, QpState::Init))?;
        let mut state = self.state();
        if state.qp_num.is_some() {
            return Err(Errno::EINVAL);
        }
        state.qp_num = Some(self.process.0.node.new_qp_num());
        Ok(())
    }

    /// `rdma_destroy_qp`.
    #[track_caller]
    pub fn destroy_qp(&self) {
        self.state().qp_num = None;
    }

    #[track_caller]
    fn with_own_qp<'a>(&self, params: &ConnParams<'a>) -> ConnParams<'a> {
        ConnParams { qp_num: self.state().qp_num.unwrap_or(params.qp_num), ..*params }
    }

    /// `rdma_bind_addr`.
    #[track_caller]
    pub fn bind(&self, address: impl Into<Address>) -> Result<()> {
        self.command(|channel, handle| channel.bind(handle, address))
    }

    /// `rdma_listen`.
    #[track_caller]
    pub fn listen(&self, backlog: u32) -> Result<()> {
        self.command(|channel, handle| channel.listen(handle, backlog))
    }

    /// `rdma_resolve_addr`.
    #[track_caller]
    pub fn resolve_addr(
        &self,
        source: Option<Address>,
        destination: impl Into<Address>,
        timeout: Duration,
    ) -> Result<()> {
        self.local_work(|channel, handle| {
            channel.resolve_addr(handle, source, destination, timeout)
        })
    }

    /// `rdma_resolve_route`.
    #[track_caller]
    pub fn resolve_route(&self, timeout: Duration) -> Result<()> {
        self.local_work(|channel, handle| channel.resolve_route(handle, timeout))
    }

    /// `rdma_connect`.
    #[track_caller]
    pub fn connect(&self, params: &ConnParams<'_>) -> Result<()> {
        let params = self.with_own_qp(params);
        self.command(|channel, handle| channel.connect(handle, &params))
    }

    /// `rdma_accept`. A request's id gets no events before this.
    #[track_caller]
    pub fn accept(&self, params: &ConnParams<'_>) -> Result<()> {
        let params = self.with_own_qp(params);
        self.command(|channel, handle| channel.accept(handle, self.record.tag, &params))
    }

    /// `rdma_establish`.
    ///
    /// # Errors
    /// Also `EINVAL` if the id has a QP, since fetching the reply has then confirmed it.
    #[track_caller]
    pub fn establish(&self) -> Result<()> {
        let has_qp = self.state().qp_num.is_some();
        if has_qp { Err(Errno::EINVAL) } else { self.command(Channel::establish) }
    }

    /// `rdma_reject`.
    #[track_caller]
    pub fn reject(&self, private_data: &[u8]) -> Result<()> {
        self.command(|channel, handle| channel.reject(handle, RejectReason::CONSUMER, private_data))
    }

    /// `rdma_disconnect`.
    #[track_caller]
    pub fn disconnect(&self) -> Result<()> {
        self.command(Channel::disconnect)
    }

    /// `rdma_notify` with `IBV_EVENT_COMM_EST`.
    #[track_caller]
    pub fn notify_established(&self) -> Result<()> {
        self.local_work(Channel::notify_established)
    }

    /// `rdma_set_option`.
    #[track_caller]
    pub fn set_option(&self, option: IdOption) -> Result<()> {
        self.local_work(|channel, handle| channel.set_option(handle, option))
    }

    /// The id's state, addresses and route.
    #[track_caller]
    pub fn query(&self) -> Result<IdInfo> {
        self.command(Channel::query)
    }

    /// `rdma_write_cm_event`: queues an event of the kind `User`, which must be acknowledged like any
    /// other. It can stand for the `eventfd` with which a program wakes its event thread.
    ///
    /// # Errors
    /// Also `EINVAL` for a request's id that has not been accepted, whose events name no id.
    #[track_caller]
    pub fn write_event(&self, status: i32, argument: u64) -> Result<()> {
        self.command(|channel, handle| {
            if channel.find(handle).is_ok_and(|context| context.owner().uid == 0) {
                return Err(Errno::EINVAL);
            }
            channel.write_event(handle, status, argument)
        })
    }
}
