//! The claims on ports, in chains that only ever grow, of entries that are used again.
//!
//! A claim is first *pending*. Its maker then looks at its chain: a conflicting claim that *holds*
//! defeats it, and a conflicting one that is pending is aborted. If nobody aborted its own in the
//! meantime, it holds. Of two rivals at least one sees the other, and neither waits for the other.

use crate::Words;
use softcm_cm_core::DeviceId;
use softcm_cm_core::host::{ClaimId, PortClaim};
use softcm_cm_core::{Errno, Result};
use softcm_sync::atomic::AtomicU64;
use softcm_sync::atomic::Ordering::{Relaxed, Release, SeqCst};

/// The table starts with two counters, then has two words for each chain, and then the entries.
const NEXT_ENTRY: usize = 0;
const NEXT_SERIAL: usize = 1;
const FIRST_CHAIN: usize = 8;
pub const ENTRY_WORDS: usize = 3 + PortClaim::WORDS;

#[derive(Clone, Copy)]
pub struct Shape {
    pub chains: usize,
    pub entries: usize,
}

impl Shape {
    /// Where the entry with this index starts.
    pub const fn entry_word(self, index: usize) -> usize {
        FIRST_CHAIN + self.chains * 2 + index * ENTRY_WORDS
    }
}

/// What the table needs to know of the fabric. A process is named by a number that is never zero.
pub trait Surroundings {
    fn is_alive(&self, process: u32) -> bool;
    fn is_plugged(&self, device: DeviceId) -> bool;
    /// Gives a new entry its storage. False if there is none.
    fn make_room(&self, index: usize) -> bool;
}

pub struct PortTable<'a, W: ?Sized, S> {
    pub words: &'a W,
    pub shape: Shape,
    pub surroundings: &'a S,
}

const NEXT: usize = 0;
const STATE: usize = 1;
/// Orders the claims by age, which their place in the chain does not.
const SERIAL: usize = 2;
const CLAIM: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Free,
    /// Its owner's, and invisible to others.
    Private,
    Pending,
    Holds,
}

/// An owner, a count of changes, and a phase.
#[derive(Clone, Copy, PartialEq, Eq)]
struct State(u64);

impl State {
    fn owner(self) -> u32 {
        (self.0 >> 32) as u32
    }

    fn phase(self) -> Phase {
        [Phase::Free, Phase::Private, Phase::Pending, Phase::Holds][self.0 as usize % 4]
    }

    fn next(self, owner: u32, phase: Phase) -> Self {
        Self(
            u64::from(owner) << 32 | u64::from((self.0 as u32 & !3).wrapping_add(4)) | phase as u64,
        )
    }
}

#[derive(Clone, Copy)]
struct Entry<'a> {
    /// From 1, since 0 ends a chain.
    number: u64,
    words: [&'a AtomicU64; ENTRY_WORDS],
}

impl Entry<'_> {
    fn state(self) -> State {
        State(self.words[STATE].load(SeqCst))
    }

    fn change(self, from: State, owner: u32, to: Phase) -> Option<State> {
        let next = from.next(owner, to);
        self.words[STATE].compare_exchange(from.0, next.0, SeqCst, SeqCst).ok().map(|_| next)
    }

    /// For the entry's owner, whose change beats any abort.
    fn set(self, phase: Phase) -> State {
        let state = self.state();
        let next = state.next(state.owner(), phase);
        self.words[STATE].store(next.0, SeqCst);
        next
    }

    /// For the owner of a private entry.
    fn write(self, claim: &PortClaim) {
        for (word, value) in self.words[CLAIM..].iter().zip(claim.to_words()) {
            word.store(value, Release);
        }
    }

    /// The claim, if it is pending or holds.
    fn visible(self) -> Option<(State, PortClaim)> {
        loop {
            let state = Some(self.state())
                .filter(|state| matches!(state.phase(), Phase::Pending | Phase::Holds))?;
            let words = std::array::from_fn(|index| self.words[CLAIM + index].load(SeqCst));
            if self.state() == state {
                return Some((state, PortClaim::from_words(words)));
            }
        }
    }
}

impl<W: Words + ?Sized, S: Surroundings> PortTable<'_, W, S> {
    fn word(&self, index: usize) -> &AtomicU64 {
        self.words.word(index)
    }

    fn entry(&self, number: u64) -> Option<Entry<'_>> {
        let index = usize::try_from(number.checked_sub(1)?)
            .ok()
            .filter(|index| *index < self.shape.entries)?;
        let first = self.shape.entry_word(index);
        Some(Entry { number, words: std::array::from_fn(|field| self.word(first + field)) })
    }

    fn chain_head(&self, port: u16) -> &AtomicU64 {
        self.word(FIRST_CHAIN + usize::from(port) % self.shape.chains * 2)
    }

    /// Grows when a claim moves between entries, which a walk along the chain could miss in both.
    fn chain_version(&self, port: u16) -> &AtomicU64 {
        self.word(FIRST_CHAIN + usize::from(port) % self.shape.chains * 2 + 1)
    }

    fn chain(&self, port: u16) -> impl Iterator<Item = Entry<'_>> {
        let first = self.entry(self.chain_head(port).load(SeqCst));
        std::iter::successors(first, |entry| self.entry(entry.words[NEXT].load(SeqCst)))
            .take(self.shape.entries)
    }

    /// A claim is void once its owner is dead or its device unplugged.
    fn is_in_force(&self, state: State, claim: &PortClaim) -> bool {
        claim.device().is_none_or(|device| self.surroundings.is_plugged(device))
            && self.surroundings.is_alive(state.owner())
    }

    fn private_entry(&self, owner: u32, port: u16) -> Result<Entry<'_>> {
        let take_if = |usable: &dyn Fn(State) -> bool| {
            self.chain(port).find(|entry| {
                Some(entry.state())
                    .filter(|state| usable(*state))
                    .and_then(|state| entry.change(state, owner, Phase::Private))
                    .is_some()
            })
        };
        if let Some(entry) = take_if(&|state| state.phase() == Phase::Free)
            .or_else(|| take_if(&|state| !self.surroundings.is_alive(state.owner())))
        {
            return Ok(entry);
        }
        let index = self.word(NEXT_ENTRY).fetch_add(1, Relaxed);
        let entry = self
            .entry(index + 1)
            .filter(|_| self.surroundings.make_room(index as usize))
            .ok_or(Errno::ENOMEM)?;
        entry.words[STATE].store(State(0).next(owner, Phase::Private).0, SeqCst);
        let _ = self.chain_head(port).fetch_update(SeqCst, SeqCst, |first| {
            entry.words[NEXT].store(first, SeqCst);
            Some(entry.number)
        });
        Ok(entry)
    }

    /// Stores a claim unless it conflicts with one in force, other than `except`.
    pub fn claim_port(
        &self,
        owner: u32,
        claim: &PortClaim,
        except: Option<ClaimId>,
    ) -> Result<ClaimId> {
        let entry = self.private_entry(owner, claim.port())?;
        entry.write(claim);
        entry.words[SERIAL].store(self.word(NEXT_SERIAL).fetch_add(1, Relaxed), Relaxed);
        loop {
            let pending = entry.set(Phase::Pending);
            let version = self.chain_version(claim.port()).load(SeqCst);
            let others = self.chain(claim.port()).filter(|other| {
                other.number != entry.number && Some(ClaimId(other.number)) != except
            });
            if let Some(errno) = self.newest_objection(claim, others) {
                entry.set(Phase::Free);
                return Err(errno);
            }
            let saw_all = self.chain_version(claim.port()).load(SeqCst) == version;
            if saw_all && entry.change(pending, owner, Phase::Holds).is_some() {
                return Ok(ClaimId(entry.number));
            }
        }
    }

    /// Rivals may object with different errors, and Linux gives that of the one bound last.
    fn newest_objection<'a>(
        &self,
        claim: &PortClaim,
        others: impl Iterator<Item = Entry<'a>>,
    ) -> Option<Errno> {
        let mut newest = None;
        for other in others {
            let serial = other.words[SERIAL].load(Relaxed);
            if newest.is_none_or(|(newest, _)| serial > newest) {
                newest = self.contest(claim, other).map(|errno| (serial, errno)).or(newest);
            }
        }
        newest.map(|(_, errno)| errno)
    }

    /// Why `other` defeats the claim, if it does. If not, it never will.
    fn contest(&self, claim: &PortClaim, other: Entry<'_>) -> Option<Errno> {
        loop {
            let (state, rival) = other.visible()?;
            let errno = claim.conflicts(&rival)?;
            if state.phase() == Phase::Holds {
                return self.is_in_force(state, &rival).then_some(errno);
            } else if other.change(state, state.owner(), Phase::Private).is_some() {
                return None;
            }
        }
    }

    /// A second entry holds the new claim while the first is rewritten, so the port is never free.
    pub fn replace_port(&self, owner: u32, held: ClaimId, claim: &PortClaim) -> Result<()> {
        let entry = self.entry(held.0).ok_or(Errno::EINVAL)?;
        let stand_in = self.claim_port(owner, claim, Some(held))?;
        // A walk that passed the second entry too early must not miss the first as well.
        self.chain_version(claim.port()).fetch_add(1, SeqCst);
        entry.set(Phase::Private);
        entry.write(claim);
        entry.set(Phase::Holds);
        self.chain_version(claim.port()).fetch_add(1, SeqCst);
        self.release_port(stand_in);
        Ok(())
    }

    pub fn release_port(&self, held: ClaimId) {
        if let Some(entry) = self.entry(held.0) {
            entry.set(Phase::Free);
        }
    }

    /// The owner of the claim in force on `port` that `rank` puts highest.
    pub fn best_claimant<R: Ord>(
        &self,
        port: u16,
        rank: impl Fn(&PortClaim) -> Option<R>,
    ) -> Option<u32> {
        loop {
            let version = self.chain_version(port).load(SeqCst);
            let held = self
                .chain(port)
                .filter_map(Entry::visible)
                .filter(|(state, _)| state.phase() == Phase::Holds);
            let ranked = held.filter_map(|(state, claim)| {
                Some((rank(&claim).filter(|_| self.is_in_force(state, &claim))?, state.owner()))
            });
            let best = ranked.max();
            if self.chain_version(port).load(SeqCst) == version {
                return best.map(|(_, owner)| owner);
            }
        }
    }
}
