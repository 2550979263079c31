//! Linux's `rdma_ucm` as a library: event channels, and handles that outlive their id.
//!
//! A [`Channel`] takes each command of `<rdma/rdma_user_cm.h>` as a typed call. Events reach its
//! queue when the manager's handlers run, which in the simulator is when it is driven. The [`rdmacm`]
//! module adds the waits of librdmacm, so that loom can check a program's own teardown.
//!
//! ```
//! use softcm_cm_core::sim::Simulator;
//! use softcm_cm_core::{Errno, Event, PortSpace, QpType};
//! use softcm_ucma_shim::Ucma;
//!
//! let node = Simulator::new().add_node([10, 0, 0, 1]);
//! let channel = Ucma::new(node.cm().clone()).open_channel(());
//! let id = channel.create_id(42, PortSpace::Tcp, QpType::RC)?;
//! channel.bind(id, (node.address(), 7174))?;
//!
//! node.unplug();
//! let delivery = channel.get_event()?;
//! assert_eq!((delivery.uid, delivery.event), (42, Event::DeviceRemoval));
//! assert_eq!(channel.listen(id, 1), Err(Errno::ENXIO));
//! assert_eq!(channel.destroy_id(id), Ok(1));
//! # Ok::<(), Errno>(())
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod abi;
mod channel;
mod commands;
mod context;
mod fifo;
mod queue;
pub mod rdmacm;
mod ucma;

#[doc(hidden)]
pub use abi::{Caller, LONGEST_COMMAND, awaits_event, bytes_to_read, creates_id, layout, sockaddr};
pub use channel::{Channel, Delivery};
pub use commands::IdOption;
pub use queue::Notifier;
pub use ucma::{ContextInfo, Ucma};

/// A program's name for an id. The lowest free number is given first, as with file descriptors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Handle(pub u32);

/// A program's name for one join of a multicast group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GroupHandle(pub u32);
