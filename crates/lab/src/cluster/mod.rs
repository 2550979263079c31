//! A cluster's hosts and their addresses, and what can go wrong between them.

mod change;
mod name;
mod plan;

pub use change::{Change, Hosts, Probability, Shape};
pub use name::{HostName, process_name};
pub use plan::{HostNumber, MAX_HOSTS, MAX_RAILS, Place, Plan};
