//! The steps that hold, drop, duplicate and release messages.

use std::collections::BTreeMap;

use softcm_cm_core::CommId;
use softcm_cm_core::sim::{Fate, Packet};

use crate::step::Selector;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Hold,
    Drop,
    Duplicate,
}

struct Rule {
    action: Action,
    selector: Selector,
    /// How many more messages it acts on. `None` until it is released.
    left: Option<u32>,
    /// Its line in the file, until it has met a message.
    unused_line: Option<usize>,
}

/// A message, with the name of the id that sent it if that has one.
struct Sent {
    packet: Packet,
    from: Option<String>,
}

impl Selector {
    fn matches(&self, sent: &Sent) -> bool {
        self.kind.is_none_or(|kind| kind == sent.packet.kind())
            && (self.from.is_none() || self.from == sent.from)
    }

    fn covers(&self, other: &Self) -> bool {
        (self.kind.is_none() || self.kind == other.kind)
            && (self.from.is_none() || self.from == other.from)
    }
}

/// The network between a sequence's ids.
#[derive(Default)]
pub(crate) struct Messages {
    /// Oldest first. The newest that matches decides.
    rules: Vec<Rule>,
    held: Vec<Sent>,
    /// The lines of rules that were ended before they had met a message.
    unused_lines: Vec<usize>,
    /// The names of ids, by their own communication id and by their peer's.
    by_local: BTreeMap<CommId, String>,
    by_remote: BTreeMap<CommId, String>,
}

impl Messages {
    pub(crate) fn name_sender(&mut self, name: &str, (local, remote): (CommId, CommId)) {
        self.by_local.insert(local, name.to_owned());
        self.by_remote.insert(remote, name.to_owned());
    }

    fn sender(&self, packet: &Packet) -> Option<String> {
        match packet.sender_id() {
            Some(id) => self.by_local.get(&id),
            // A SIDR_REP names only the request that it answers.
            None => self.by_remote.get(&packet.receiver_id()?),
        }
        .cloned()
    }

    /// A rule to drop acts first on the messages that are held.
    pub(crate) fn add(
        &mut self,
        line: usize,
        action: Action,
        selector: &Selector,
        count: Option<u32>,
    ) {
        let mut rule =
            Rule { action, selector: selector.clone(), left: count, unused_line: Some(line) };
        if action == Action::Drop {
            self.held.retain(|sent| !rule.takes(sent));
        }
        self.rules.push(rule);
    }

    /// Ends the rules that `selector` covers, and gives the held messages that it matches, oldest
    /// first. `None` if there was neither.
    pub(crate) fn release(&mut self, selector: &Selector) -> Option<Vec<Packet>> {
        let is_ended = |rule: &mut Rule| rule.left != Some(0) && selector.covers(&rule.selector);
        let ended: Vec<_> = self.rules.extract_if(.., is_ended).collect();
        self.unused_lines.extend(ended.iter().filter_map(|rule| rule.unused_line));
        let released = self.held.extract_if(.., |sent| selector.matches(sent));
        let packets: Vec<_> = released.map(|sent| sent.packet).collect();
        (!packets.is_empty() || !ended.is_empty()).then_some(packets)
    }

    /// What the simulator is to do with a packet, and whether a copy is now held.
    pub(crate) fn fate(&mut self, packet: &Packet) -> (Fate, bool) {
        if self.rules.is_empty() {
            return (Fate::Deliver, false);
        }
        let sent = Sent { packet: packet.clone(), from: self.sender(packet) };
        match self.rules.iter_mut().rev().find_map(|rule| rule.takes(&sent).then_some(rule.action))
        {
            None => (Fate::Deliver, false),
            Some(Action::Duplicate) => (Fate::Duplicate, false),
            Some(Action::Drop) => (Fate::Drop, false),
            Some(Action::Hold) => {
                self.held.push(sent);
                (Fate::Drop, true)
            }
        }
    }

    /// Such as `DREQ from c`, oldest first. A long list is cut short.
    pub(crate) fn held(&self) -> Vec<String> {
        const MOST_SHOWN: usize = 8;
        let describe = |Sent { packet, from }: &Sent| match from {
            Some(from) => format!("{} from {from}", packet.kind()),
            None => packet.kind().to_string(),
        };
        let more = self.held.len().checked_sub(MOST_SHOWN).filter(|&more| more > 0);
        let shown = self.held.iter().take(MOST_SHOWN).map(describe);
        shown.chain(more.map(|more| format!("and {more} more"))).collect()
    }

    /// The lines of the rules that no message has met.
    pub(crate) fn unused_lines(&self) -> Vec<usize> {
        let standing = self.rules.iter().filter_map(|rule| rule.unused_line);
        let mut lines: Vec<_> = standing.chain(self.unused_lines.iter().copied()).collect();
        lines.sort_unstable();
        lines
    }
}

impl Rule {
    fn takes(&mut self, sent: &Sent) -> bool {
        let takes = self.left != Some(0) && self.selector.matches(sent);
        if takes {
            (self.left, self.unused_line) = (self.left.map(|left| left - 1), None);
        }
        takes
    }
}
