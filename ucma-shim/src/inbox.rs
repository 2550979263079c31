//! A channel's queue and the accounts of the contexts that it owns, all under the channel's lock.

use std::collections::{BTreeMap, VecDeque};

use softcm_cm_core::{Event, Membership};
use softcm_sync::{Arc, Mutex, MutexGuard};

use crate::context::Context;
use crate::{GroupHandle, Handle};

/// Mirrors a channel's queue in something that a program can wait on.
///
/// Both methods are called with the channel locked, so they must not use any channel.
pub trait Notifier: Send {
    /// Called for every event, even if others are waiting, as edge-triggered polling needs.
    fn event_queued(&self);

    /// The queue has become empty.
    fn drained(&self);
}

impl Notifier for () {
    fn event_queued(&self) {}

    fn drained(&self) {}
}

pub(crate) struct Mailbox {
    /// Also the order in which two channels are locked.
    pub(crate) number: u64,
    inbox: Mutex<Inbox>,
}

impl Mailbox {
    pub(crate) fn new(number: u64, notifier: Box<dyn Notifier>) -> Arc<Self> {
        let inbox = Inbox {
            notifier: Some(notifier),
            queue: BTreeMap::new(),
            last_ticket: 0,
            accounts: BTreeMap::new(),
        };
        Arc::new(Self { number, inbox: Mutex::new(inbox) })
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Inbox> {
        self.inbox.lock()
    }
}

/// An event that has not been fetched.
pub(crate) struct Letter {
    /// The context that it counts against: for a request, the listener.
    pub(crate) handle: Handle,
    pub(crate) uid: u64,
    pub(crate) group: Option<GroupHandle>,
    /// A request owns its new id, which has no context until it is fetched.
    pub(crate) event: Event,
}

pub(crate) struct Group {
    pub(crate) handle: GroupHandle,
    pub(crate) membership: Membership,
    pub(crate) uid: u64,
    pub(crate) reported: u32,
}

/// What a channel knows of one of its contexts.
pub(crate) struct Account {
    pub(crate) context: Arc<Context>,
    /// Its letters' places in the queue, oldest first.
    tickets: VecDeque<u64>,
    /// The program must acknowledge exactly this many events.
    pub(crate) reported: u32,
    /// The backlog that `listen` set.
    pub(crate) backlog: u32,
    /// How many more requests may wait unfetched.
    pub(crate) backlog_room: u32,
    pub(crate) groups: Vec<Group>,
}

impl Account {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        Self {
            context,
            tickets: VecDeque::new(),
            reported: 0,
            backlog: 0,
            backlog_room: 0,
            groups: Vec::new(),
        }
    }

    pub(crate) fn set_backlog(&mut self, backlog: u32) {
        (self.backlog, self.backlog_room) = (backlog, backlog);
    }

    pub(crate) fn queued(&self) -> usize {
        self.tickets.len()
    }
}

/// An account with its letters, out of any channel. Dropping it rejects the requests among them.
pub(crate) struct Belongings {
    pub(crate) account: Account,
    letters: Vec<Letter>,
}

pub(crate) struct Inbox {
    /// `None` once the channel is closed.
    notifier: Option<Box<dyn Notifier>>,
    queue: BTreeMap<u64, Letter>,
    last_ticket: u64,
    /// Ordered, because handles made together are used together, and a hash would scatter them.
    accounts: BTreeMap<Handle, Account>,
}

impl Inbox {
    pub(crate) fn is_open(&self) -> bool {
        self.notifier.is_some()
    }

    /// Gives the contexts that are left to destroy, and the notifier to drop without the lock.
    pub(crate) fn close(&mut self) -> (Vec<Arc<Context>>, Option<Box<dyn Notifier>>) {
        let mut contexts: Vec<_> = self.accounts.values().map(|own| own.context.clone()).collect();
        contexts.sort_by_key(|context| context.number);
        (contexts, self.notifier.take())
    }

    pub(crate) fn len(&self) -> usize {
        self.queue.len()
    }

    /// A context's home lock, held by the caller, keeps its account here.
    pub(crate) fn account(&mut self, handle: Handle) -> &mut Account {
        self.accounts.get_mut(&handle).expect("a context's account is in its channel")
    }

    pub(crate) fn open_account(&mut self, account: Account) {
        self.accounts.insert(account.context.handle, account);
    }

    pub(crate) fn push(&mut self, letter: Letter) {
        self.last_ticket += 1;
        let ticket = self.last_ticket;
        self.account(letter.handle).tickets.push_back(ticket);
        self.queue.insert(ticket, letter);
        if let Some(notifier) = &self.notifier {
            notifier.event_queued();
        }
    }

    pub(crate) fn front(&self) -> Option<(&Letter, &Context)> {
        let (_, letter) = self.queue.first_key_value()?;
        Some((letter, &self.accounts.get(&letter.handle)?.context))
    }

    /// Takes the oldest letter and counts it as reported.
    pub(crate) fn pop(&mut self) -> Option<Letter> {
        let (_, letter) = self.queue.pop_first()?;
        let account = self.account(letter.handle);
        account.tickets.pop_front();
        account.reported = account.reported.wrapping_add(1);
        if let Some(group) = account.groups.iter_mut().find(|own| Some(own.handle) == letter.group)
        {
            group.reported += 1;
        }
        if matches!(letter.event, Event::ConnectRequest { .. }) {
            account.backlog_room += 1;
        }
        self.note_if_drained();
        Some(letter)
    }

    fn note_if_drained(&self) {
        if let (true, Some(notifier)) = (self.queue.is_empty(), &self.notifier) {
            notifier.drained();
        }
    }

    pub(crate) fn move_out(&mut self, handle: Handle) -> Belongings {
        let mut account =
            self.accounts.remove(&handle).expect("a context's account is in its channel");
        let letters: Vec<_> =
            account.tickets.drain(..).filter_map(|ticket| self.queue.remove(&ticket)).collect();
        if !letters.is_empty() {
            self.note_if_drained();
        }
        Belongings { account, letters }
    }

    pub(crate) fn move_in(&mut self, belongings: Belongings) {
        self.open_account(belongings.account);
        for letter in belongings.letters {
            self.push(letter);
        }
    }

    /// Forgets one of a context's groups, with its letter if that is still queued.
    pub(crate) fn remove_group(&mut self, handle: Handle, group: GroupHandle) -> Option<Group> {
        let account = self.accounts.get_mut(&handle)?;
        let place = account.groups.iter().position(|own| own.handle == group)?;
        let left = account.groups.swap_remove(place);
        let is_for_group = |ticket: &u64| self.queue[ticket].group == Some(group);
        if let Some(place) = account.tickets.iter().position(is_for_group) {
            self.queue.remove(&account.tickets.remove(place)?);
            self.note_if_drained();
        }
        Some(left)
    }
}
