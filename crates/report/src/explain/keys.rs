//! Why a key did not give the bytes that a request named.

use softcm_lab::trace::{KeyFault, KeyUse, Reason, Region};

use super::Story;
use super::history::{History, Mr, Qp, Site};

/// `pid` is the process whose memory it is, and `qp` the QP there.
pub(super) fn story(
    history: &History,
    pid: u32,
    qp: Option<&Qp>,
    used: &KeyUse,
    reason: &Reason,
) -> Story {
    let regions = Regions { history, pid, used };
    let named = regions.find(|region| regions.key_of(region) == used.key);
    let found = match (named, used.fault) {
        (Some((mr, _)), KeyFault::Invalid) if mr.destroyed.is_some() => Some(regions.gone(mr)),
        (_, KeyFault::Invalid) => regions.mistaken(qp),
        (Some((mr, region)), _) if mr.destroyed.is_none() => {
            Some(regions.unsuitable(mr, region, qp, reason))
        }
        _ => None,
    };
    found.unwrap_or_else(|| Story::of(reason))
}

pub(super) fn pages_gone(
    history: &History,
    pid: u32,
    key: u32,
    stack: &[u64],
    reason: &Reason,
) -> Story {
    let has_key = |mr: &&Mr| mr.region.is_some_and(|region| region.lkey == key);
    let Some(mr) = history.mrs(pid).rev().find(has_key) else { return Story::of(reason) };
    let taken = Site { stack: stack.to_vec(), ..history.latest_site(pid, &mr.made) };
    registered(Story::of(reason).at("The pages were taken away", &taken), mr)
}

fn registered(story: Story, mr: &Mr) -> Story {
    story.at(format!("{} was registered", mr.object), &mr.made)
}

/// The regions of one process, as seen by one use of a key.
struct Regions<'a> {
    history: &'a History,
    pid: u32,
    used: &'a KeyUse,
}

impl<'a> Regions<'a> {
    fn find(&self, is_wanted: impl Fn(&Region) -> bool) -> Option<(&'a Mr, Region)> {
        let mut newest_first = self.history.mrs(self.pid).rev();
        newest_first.find_map(|mr| Some((mr, mr.region.filter(&is_wanted)?)))
    }

    fn find_live(&self, is_wanted: impl Fn(&Region) -> bool) -> Option<(&'a Mr, Region)> {
        self.find(is_wanted).filter(|(mr, _)| mr.destroyed.is_none())
    }

    fn key_of(&self, region: &Region) -> u32 {
        if self.used.is_remote { region.rkey } else { region.lkey }
    }

    /// The kind of key that the use needs, and the other kind.
    fn kinds(&self) -> (&'static str, &'static str) {
        if self.used.is_remote { ("rkey", "lkey") } else { ("lkey", "rkey") }
    }

    fn subject(&self) -> String {
        format!("the {} {:#x}", self.kinds().0, self.used.key)
    }

    fn gone(&self, mr: &Mr) -> Story {
        let cause = format!(
            "{} is that of {}, a region which {} deregistered",
            self.subject(),
            mr.object,
            mr.made.process.name
        );
        let fix = match self.used.is_remote {
            true => {
                "keep a region until the peer has finished with it, and send the peer the new \
                     rkey whenever memory is registered again."
            }
            false => {
                "keep a region until its work has completed, and take the lkey from the new \
                      region whenever memory is registered again."
            }
        };
        let what = format!("{} was deregistered", mr.object);
        registered(Story::new(cause, fix).at(what, mr.destroyed.as_ref()), mr)
    }

    /// The usual ways in which a program comes by a key that no region has.
    fn mistaken(&self, qp: Option<&Qp>) -> Option<Story> {
        let (KeyUse { key, address, is_remote, .. }, subject) = (*self.used, self.subject());
        let (needed, other) = self.kinds();
        let is_other_kind = |region: &Region| [region.lkey, region.rkey].contains(&key);
        if let Some((mr, region)) =
            self.find_live(is_other_kind).filter(|(_, it)| self.key_of(it) != key)
        {
            let right = self.key_of(&region);
            let cause =
                format!("{subject} is the {other} of {}, whose {needed} is {right:#x}", mr.object);
            let fix = "give peers mr->rkey, and put mr->lkey in an ibv_sge. On some cards the two \
                       are equal, which hides the mistake.";
            return Some(registered(Story::new(cause, fix), mr));
        }
        if let Some((mr, _)) = self.find_live(|region| self.key_of(region) == key.swap_bytes()) {
            let cause = format!("{subject} is that of {} with its bytes swapped", mr.object);
            let fix = "convert the key to network byte order and back, or not at all.";
            return Some(registered(Story::new(cause, fix), mr));
        }
        let requester = qp.filter(|_| is_remote).and_then(|qp| self.history.peer_of(qp));
        let own =
            requester.filter(|qp| qp.pid != self.pid).map(|qp| Regions { pid: qp.pid, ..*self });
        if let Some((mr, _)) = own.and_then(|own| own.find_live(|region| region.rkey == key)) {
            let cause = format!("{subject} is that of the requester's own {}", mr.object);
            let fix = "use the rkey that the peer sent, together with the peer's address.";
            return Some(registered(Story::new(cause, fix), mr));
        }
        let holds_address = |region: &Region| address.wrapping_sub(region.address) < region.length;
        let (mr, region) =
            self.find_live(holds_address).filter(|(_, it)| self.key_of(it) != key)?;
        let cause = format!(
            "{subject} is not valid, and {address:#x} lies in {}, whose {needed} is {:#x}",
            mr.object,
            self.key_of(&region)
        );
        Some(registered(Story::new(cause, format!("use that region's {needed}.")), mr))
    }

    fn unsuitable(&self, mr: &Mr, region: Region, qp: Option<&Qp>, reason: &Reason) -> Story {
        let (KeyUse { address, length, fault, .. }, name) = (*self.used, mr.object);
        let cause = match (fault, mr.pd, qp.and_then(|qp| Some((qp.object, qp.pd?)))) {
            (KeyFault::OtherPd, Some(pd), Some((qp, other))) if pd != other => format!(
                "{} is that of {name}, whose protection domain is {pd}, while that of {qp} is {other}",
                self.subject()
            ),
            (KeyFault::Bounds, ..) => format!(
                "the {length} bytes at {address:#x} are not all within {name}, which has {} bytes at {:#x}",
                region.length, region.address
            ),
            _ => format!("{}, and is that of {name}", reason.cause),
        };
        registered(Story::new(cause, &reason.fix), mr)
    }
}
