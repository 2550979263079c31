//! What all the channels of one process share.

use softcm_cm_core::{Cm, IdNumber};
use softcm_sync::atomic::{AtomicU64, Ordering};
use softcm_sync::{Arc, HandleTable};

use crate::context::Context;
use crate::queue::SharedQueue;
use crate::{Channel, Handle, Notifier};

pub(crate) struct Tables {
    pub(crate) cm: Cm,
    pub(crate) contexts: HandleTable<Context>,
    /// From a group's handle to the context that joined it.
    pub(crate) groups: HandleTable<Context>,
    last_channel: AtomicU64,
}

/// The device file `/dev/infiniband/rdma_cm` of one process. Clones share it.
#[derive(Clone)]
pub struct Ucma(Arc<Tables>);

/// A handle at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ContextInfo {
    /// The program's name for it.
    pub handle: Handle,
    /// The [number](Channel::number) of the channel that owns it.
    pub channel: u64,
    /// The program's tag; zero until a request is accepted.
    pub uid: u64,
    /// The id behind it, which may be gone.
    pub id: IdNumber,
    /// Whether its device has been removed.
    pub removed: bool,
    /// Events that wait to be fetched.
    pub queued: usize,
    /// Events fetched so far.
    pub reported: u32,
}

impl Ucma {
    /// Serves the ids of `cm`.
    pub fn new(cm: Cm) -> Self {
        let contexts = HandleTable::default();
        let groups = contexts.sibling();
        Self(Arc::new(Tables { cm, contexts, groups, last_channel: AtomicU64::new(0) }))
    }

    /// The manager underneath.
    pub fn cm(&self) -> &Cm {
        &self.0.cm
    }

    /// Makes an event channel, which lasts until it is [closed](Channel::close). Pass `()` for a
    /// channel that is only polled.
    pub fn open_channel(&self, notifier: impl Notifier + 'static) -> Channel {
        let number = self.0.last_channel.fetch_add(1, Ordering::Relaxed) + 1;
        Channel::new(self.0.clone(), SharedQueue::new(number, Box::new(notifier)))
    }

    /// Every live handle, lowest first.
    pub fn snapshot(&self) -> Vec<ContextInfo> {
        self.0.contexts.values().iter().filter_map(|context| context.info()).collect()
    }

    /// How many handles, ids and table entries there are: zero once every channel is closed.
    #[doc(hidden)]
    pub fn footprint(&self) -> usize {
        self.0.contexts.len() + self.0.groups.len() + self.0.cm.footprint()
    }
}
