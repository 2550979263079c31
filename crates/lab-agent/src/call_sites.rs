//! Where the program made a call that is too frequent to record: a post, an arming or a fetch.
//!
//! A [`CallSite`] is one more than the number of a known stack, or zero if the stack is unknown.

use crate::Lab;
use softcm_lab::trace::Entry;
use softcm_os::known_stacks::StackId;
use softcm_verbs::CallSite;

impl Lab {
    pub(crate) fn site_here(&self) -> CallSite {
        CallSite(self.stacks.lock().here().map_or(0, |stack| stack.0 + 1))
    }

    pub(crate) fn record_from(&self, site: CallSite, entry: Entry) {
        let addresses = |stack| self.stacks.lock().addresses(StackId(stack)).to_vec();
        self.record_with_stack(entry, site.0.checked_sub(1).map(addresses).unwrap_or_default());
    }
}
