//! librdmacm's calls with their waits, so that loom can check a program's own teardown.
//!
//! | librdmacm | Here |
//! |---|---|
//! | `rdma_create_event_channel` | [`Process::create_event_channel`] |
//! | `rdma_get_cm_event` | [`EventChannel::get_event`], which blocks |
//! | `rdma_ack_cm_event` | [`CmEvent::ack`] |
//! | `rdma_destroy_id`, `rdma_migrate_id` | [`CmId::destroy`] and [`CmId::migrate`], which wait for acknowledgements |
//! | `rdma_connect` and the others | The methods of [`CmId`] |
//!
//! The calls run softcm's shipped channels and connection manager, on a [`Node`] of the simulator. A
//! [`ScriptedPeer`] supplies the other side's messages. They work on real threads, and under
//! [`explore`] when the crate is built with `RUSTFLAGS="--cfg loom"`.
//!
//! ```
//! use softcm_cm_core::EventKind;
//! use softcm_cm_core::sim::Simulator;
//! use softcm_ucma_shim::rdmacm::{self, Process};
//!
//! let network = Simulator::new();
//! let process = Process::new(&network.add_node([10, 0, 0, 1]));
//! let mut peer = network.add_peer([10, 0, 0, 2]);
//! let channel = process.create_event_channel();
//! let (id, remote) = channel.connected_id(&mut peer)?;
//!
//! let events = rdmacm::spawn(move || {
//!     let event = channel.get_event().unwrap();
//!     let kind = event.kind();
//!     event.ack();
//!     kind
//! });
//! peer.disconnect(remote)?;
//! assert_eq!(events.join().unwrap(), EventKind::Disconnected);
//! id.destroy()?;
//! # Ok::<(), softcm_cm_core::Errno>(())
//! ```
//!
//! [`ScriptedPeer`]: softcm_cm_core::sim::ScriptedPeer

mod channel;
mod event;
mod id;
mod model;
#[cfg(loom)]
mod supervisor;

use std::collections::BTreeMap;

use softcm_cm_core::sim::{Node, Unmodelled};
use softcm_sync::Arc;

pub use self::channel::EventChannel;
pub use self::event::CmEvent;
pub use self::id::CmId;
pub use self::model::{Failure, explore, spawn};
use crate::{Channel, Ucma};

/// One process's librdmacm. Clones share it.
///
/// When it and all its channels, ids and events are dropped, the ids that are left are destroyed, as
/// they are when a process exits.
#[derive(Clone)]
pub struct Process(Arc<Shared>);

struct Shared {
    node: Node,
    ucma: Ucma,
    /// Stands for the heap of a C program, where an event's tag is a pointer. Loom need not see it.
    heap: Unmodelled<Heap>,
}

#[derive(Default)]
struct Heap {
    last_tag: u64,
    ids: BTreeMap<u64, Arc<id::Record>>,
    channels: Vec<Channel>,
}

impl Process {
    /// Serves the ids of `node`. It must be the node's only process.
    pub fn new(node: &Node) -> Self {
        let ucma = Ucma::new(node.cm().clone());
        Self(Arc::new(Shared { node: node.clone(), ucma, heap: Unmodelled::default() }))
    }

    /// `rdma_create_event_channel`.
    pub fn create_event_channel(&self) -> EventChannel {
        EventChannel::new(self)
    }

    /// How many ids have been made, by calls or by requests, and not yet destroyed.
    pub fn live_ids(&self) -> usize {
        self.0.heap.lock().ids.len()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let heap = std::mem::take(&mut *self.heap.lock());
        if std::thread::panicking() {
            // After a deadlock loom cannot run another step, and freeing these would take some.
            std::mem::forget((heap, self.ucma.clone()));
        } else {
            heap.channels.iter().for_each(Channel::close);
        }
    }
}
