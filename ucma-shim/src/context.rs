//! What a handle names: an id that may be taken away, and the channel that gets its events.
//!
//! Locks are taken in this order: a context's home, channels by rising number, then the
//! connection manager's or a handle table's. No lock is held while waiting for a downcall or a
//! callback, and a downcall waits for neither.

use softcm_cm_core::host::{Checked, Observation, Refusal};
use softcm_cm_core::{Event, Flow, Id, IdNumber, IdRef, QpType};
use softcm_sync::{Access, Arc, Mutex, MutexGuard, Revocable};

use crate::inbox::{Account, Inbox, Letter, Mailbox};
use crate::ucma::Tables;
use crate::{ContextInfo, Handle};

pub(crate) struct Context {
    pub(crate) handle: Handle,
    pub(crate) number: IdNumber,
    /// Whether its events use the datagram layout.
    pub(crate) is_datagram: bool,
    /// Each downcall holds an access. Removal and destruction revoke it before the id goes.
    id: Revocable<IdRef>,
    home: Mutex<Home>,
}

/// Holding this keeps the context in its channel, and keeps its events back.
pub(crate) struct Home {
    /// `None` once a destroyer has claimed the context.
    pub(crate) mailbox: Option<Arc<Mailbox>>,
    /// While it is zero, every event but a request is dropped.
    pub(crate) uid: u64,
}

impl Home {
    pub(crate) fn mailbox(&self) -> Checked<&Arc<Mailbox>> {
        self.mailbox.as_ref().ok_or(Refusal::HandleDestroyed)
    }

    pub(crate) fn require(&self, channel: &Mailbox) -> Checked<()> {
        let owner = self.mailbox()?.number;
        if owner == channel.number { Ok(()) } else { Err(Refusal::OtherChannel { owner }) }
    }
}

impl Context {
    /// Makes a reserved handle name `id`. The channel stays locked until the context is complete,
    /// so that closing it cannot miss the context.
    pub(crate) fn admit(
        tables: &Tables,
        (mailbox, inbox): (&Arc<Mailbox>, &mut Inbox),
        handle: Handle,
        id: Id,
        uid: u64,
    ) {
        let id = id.detach();
        let context = Arc::new(Self {
            handle,
            number: id.number(),
            is_datagram: id.info().is_ok_and(|info| info.qp_type == QpType::UD),
            id: Revocable::new(id.clone()),
            home: Mutex::new(Home { mailbox: Some(mailbox.clone()), uid }),
        });
        let target = context.clone();
        if id.set_handler(move |id, event| target.handle_event(id, event)).is_err() {
            // The device was removed while the request was queued.
            context.id.close();
        }
        inbox.open_account(Account::new(context.clone()));
        tables.contexts.publish(handle.0, &context);
    }

    pub(crate) fn home(&self) -> MutexGuard<'_, Home> {
        self.home.lock()
    }

    /// Admits a downcall from `channel`.
    pub(crate) fn enter(&self, channel: &Mailbox) -> Checked<Access<'_, IdRef>> {
        let home = self.home();
        home.require(channel)?;
        // A destroyer claims the home before it revokes, so here only removal can have revoked.
        self.id.try_access().ok_or(Refusal::DeviceRemoved)
    }

    fn handle_event(&self, id: &IdRef, event: Event) -> Flow {
        if !matches!(event, Event::DeviceRemoval) {
            self.post(id, event);
            return Flow::Continue;
        }
        // Whoever reads the event finds the handle dead already.
        self.id.close();
        self.post(id, event);
        self.id.revoke();
        Flow::Destroy
    }

    fn post(&self, id: &IdRef, event: Event) {
        let home = self.home();
        let Some(mailbox) = &home.mailbox else { return };
        let mut inbox = mailbox.lock();
        let account = inbox.account(self.handle);
        let (mut uid, mut group) = (home.uid, None);
        match event {
            Event::ConnectRequest { child, .. } if account.backlog_room == 0 => {
                if let Some(observer) = id.explained().observer() {
                    let (listener, backlog) = (self.number, account.backlog);
                    observer.observe(Observation::RequestDropped { listener, backlog });
                }
                return child.ignore_request();
            }
            Event::ConnectRequest { .. } => account.backlog_room -= 1,
            _ if uid == 0 => return,
            Event::MulticastJoin { membership, .. } => {
                let joined = account.groups.iter().find(|own| own.membership == membership);
                let Some(joined) = joined else { return };
                (uid, group) = (joined.uid, Some(joined.handle));
            }
            _ => {}
        }
        inbox.push(Letter { handle: self.handle, uid, group, event });
    }

    /// Gives the number of events reported. Of all who try, one succeeds.
    pub(crate) fn destroy(&self, tables: &Tables, channel: &Mailbox) -> Checked<u32> {
        let belongings = {
            let mut home = self.home();
            home.require(channel)?;
            home.mailbox = None;
            channel.lock().move_out(self.handle)
        };
        tables.contexts.hide(self.handle.0);
        self.id.revoke().destroy();
        for group in &belongings.account.groups {
            tables.groups.hide(group.handle.0);
            tables.groups.release(group.handle.0);
        }
        tables.contexts.release(self.handle.0);
        Ok(belongings.account.reported)
    }

    /// Gives the number of events reported.
    pub(crate) fn migrate(&self, from: &Mailbox, to: &Arc<Mailbox>) -> Checked<u32> {
        let mut home = self.home();
        home.require(from)?;
        if self.id.is_revoked() {
            return Err(Refusal::DeviceRemoved);
        }
        let (mut source, mut other) = match from.number.cmp(&to.number) {
            std::cmp::Ordering::Equal => (from.lock(), None),
            std::cmp::Ordering::Less => (from.lock(), Some(to.lock())),
            std::cmp::Ordering::Greater => {
                let destination = to.lock();
                (from.lock(), Some(destination))
            }
        };
        // A channel that is closing has already listed the contexts that it will destroy.
        if !source.is_open() {
            return Err(Refusal::HandleDestroyed);
        }
        if other.as_ref().is_some_and(|destination| !destination.is_open()) {
            return Err(Refusal::ChannelClosed);
        }
        let belongings = source.move_out(self.handle);
        let reported = belongings.account.reported;
        other.as_mut().unwrap_or(&mut source).move_in(belongings);
        home.mailbox = Some(to.clone());
        Ok(reported)
    }

    pub(crate) fn info(&self) -> Option<ContextInfo> {
        let home = self.home();
        let mailbox = home.mailbox.as_ref()?;
        let mut inbox = mailbox.lock();
        let account = inbox.account(self.handle);
        Some(ContextInfo {
            handle: self.handle,
            channel: mailbox.number,
            uid: home.uid,
            id: self.number,
            removed: self.id.is_revoked(),
            queued: account.queued(),
            reported: account.reported,
        })
    }
}
