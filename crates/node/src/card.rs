//! The card that `softcm run` chose for this process.

use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;
use softcm_verbs::Card;
use std::sync::OnceLock;

/// `None` if the variable has been damaged. Call it early: the program may clear its environment.
pub fn inherited_card() -> Option<&'static Card> {
    static CARD: OnceLock<Option<Card>> = OnceLock::new();
    let read = || match std::env::var_os(Card::VARIABLE) {
        None => Some(Card::DEFAULT),
        Some(text) => Card::from_variable(text.to_str()?),
    };
    CARD.get_or_init(read).as_ref()
}

/// How many bytes Linux would let this thread's process pin.
pub(crate) fn lock_limit() -> Option<u64> {
    let is_exempt = rustix::thread::capabilities(None)
        .is_ok_and(|held| held.effective.contains(CapabilitySet::IPC_LOCK));
    getrlimit(Resource::Memlock).current.filter(|_| !is_exempt)
}
