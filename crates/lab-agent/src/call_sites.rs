//! Where the program made a call that is too frequent to record: a post, an arming or a fetch.

use crate::Lab;
use softcm_hooks::Address;
use softcm_lab::trace::Entry;
use softcm_os::known_stacks::StackId;
use softcm_verbs::CallSite;

/// A site with this bit is the number of a whole stack. One without it is a return address.
const WHOLE_STACK: u64 = 1 << 63;

impl Lab {
    /// The thread's stack, or else `caller`.
    pub(crate) fn site_here(&self, caller: Address) -> CallSite {
        let stack = self.stacks.lock().here(caller.0);
        CallSite(stack.map_or(caller.0 as u64, |stack| WHOLE_STACK | u64::from(stack.0)))
    }

    pub(crate) fn record_from(&self, site: CallSite, entry: Entry) {
        let stack = match site.0 {
            0 => Vec::new(),
            WHOLE_STACK.. => self.stacks.lock().addresses(StackId(site.0 as u32)).to_vec(),
            address => vec![address],
        };
        self.record_with_stack(entry, stack);
    }
}
