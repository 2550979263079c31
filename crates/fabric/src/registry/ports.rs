//! The claims on ports, in chains that only ever grow, of nodes that are used again.
//!
//! A claim is first *pending*. Its maker then looks at its chain: a conflicting claim that *holds*
//! defeats it, and a conflicting one that is pending is aborted. If nobody aborted its own in the
//! meantime, it holds. Of two rivals at least one sees the other, and neither waits for the other.

use super::{ProcessId, Registry, at, reserve};
use softcm_cm_core::host::{ClaimId, PortClaim};
use softcm_cm_core::{Errno, Result};
use softcm_verbs::Plug;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

const CHAINS: usize = 1 << 13;
pub(super) const CHAIN_TABLE_WORDS: usize = CHAINS * 2;
const MAX_CLAIMS: usize = 1 << 20;
const RESERVED_AT_ONCE: usize = 64;
const NODE_WORDS: usize = 3 + PortClaim::WORDS;
pub(super) const CLAIM_TABLE_WORDS: usize = MAX_CLAIMS * NODE_WORDS;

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
    fn owner(self) -> ProcessId {
        ProcessId((self.0 >> 32) as u32)
    }

    fn phase(self) -> Phase {
        [Phase::Free, Phase::Private, Phase::Pending, Phase::Holds][self.0 as usize % 4]
    }

    fn next(self, owner: ProcessId, phase: Phase) -> Self {
        Self(
            u64::from(owner.0) << 32
                | u64::from((self.0 as u32 & !3).wrapping_add(4))
                | phase as u64,
        )
    }
}

#[derive(Clone, Copy)]
struct Node<'a> {
    /// From 1, since 0 ends a chain.
    number: u64,
    words: &'a [AtomicU64],
}

impl Node<'_> {
    fn state(self) -> State {
        State(self.words[STATE].load(SeqCst))
    }

    fn change(self, from: State, owner: ProcessId, to: Phase) -> Option<State> {
        let next = from.next(owner, to);
        self.words[STATE].compare_exchange(from.0, next.0, SeqCst, SeqCst).ok().map(|_| next)
    }

    /// For the node's owner, whose change beats any abort.
    fn set(self, phase: Phase) -> State {
        let state = self.state();
        let next = state.next(state.owner(), phase);
        self.words[STATE].store(next.0, SeqCst);
        next
    }

    /// For the owner of a private node.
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

impl Registry {
    fn room_for_claims(&self) -> usize {
        (self.memory.atomics().len() - at::CLAIMS) / NODE_WORDS / RESERVED_AT_ONCE
            * RESERVED_AT_ONCE
    }

    fn node(&self, number: u64) -> Option<Node<'_>> {
        let index = usize::try_from(number.checked_sub(1)?)
            .ok()
            .filter(|index| *index < self.room_for_claims())?;
        Some(Node {
            number,
            words: &self.memory.atomics()[at::CLAIMS + index * NODE_WORDS..][..NODE_WORDS],
        })
    }

    fn chain_head(&self, port: u16) -> &AtomicU64 {
        self.word(at::PORT_CHAINS + usize::from(port) % CHAINS * 2)
    }

    /// Grows when a claim moves between nodes, which a walk along the chain could miss in both.
    fn chain_version(&self, port: u16) -> &AtomicU64 {
        self.word(at::PORT_CHAINS + usize::from(port) % CHAINS * 2 + 1)
    }

    fn chain(&self, port: u16) -> impl Iterator<Item = Node<'_>> {
        let first = self.node(self.chain_head(port).load(SeqCst));
        std::iter::successors(first, |node| self.node(node.words[NEXT].load(SeqCst)))
            .take(MAX_CLAIMS)
    }

    /// A claim is void once its owner is dead or its device unplugged.
    fn is_in_force(&self, state: State, claim: &PortClaim) -> bool {
        claim.device().is_none_or(|device| self.is_plugged(Plug(device.0)))
            && self.is_alive(state.owner())
    }

    fn private_node(&self, owner: ProcessId, port: u16) -> Result<Node<'_>> {
        let take_if = |usable: &dyn Fn(State) -> bool| {
            self.chain(port).find(|node| {
                Some(node.state())
                    .filter(|state| usable(*state))
                    .and_then(|state| node.change(state, owner, Phase::Private))
                    .is_some()
            })
        };
        if let Some(node) = take_if(&|state| state.phase() == Phase::Free)
            .or_else(|| take_if(&|state| !self.is_alive(state.owner())))
        {
            return Ok(node);
        }
        let index = self.word(at::NEXT_CLAIM).fetch_add(1, Relaxed);
        let node = self.node(index + 1).ok_or(Errno::ENOMEM)?;
        if index >= self.reserved_claims.load(Relaxed) {
            let first = index as usize / RESERVED_AT_ONCE * RESERVED_AT_ONCE;
            reserve(&self.file, at::CLAIMS + first * NODE_WORDS, RESERVED_AT_ONCE * NODE_WORDS)
                .map_err(|_| Errno::ENOMEM)?;
            self.reserved_claims.store((first + RESERVED_AT_ONCE) as u64, Relaxed);
        }
        node.words[STATE].store(State(0).next(owner, Phase::Private).0, SeqCst);
        let _ = self.chain_head(port).fetch_update(SeqCst, SeqCst, |first| {
            node.words[NEXT].store(first, SeqCst);
            Some(node.number)
        });
        Ok(node)
    }

    /// Stores a claim unless it conflicts with one in force, other than `except`.
    pub(crate) fn claim_port(
        &self,
        owner: ProcessId,
        claim: &PortClaim,
        except: Option<ClaimId>,
    ) -> Result<ClaimId> {
        let node = self.private_node(owner, claim.port())?;
        node.write(claim);
        node.words[SERIAL].store(self.word(at::NEXT_CLAIM_SERIAL).fetch_add(1, Relaxed), Relaxed);
        loop {
            let pending = node.set(Phase::Pending);
            let version = self.chain_version(claim.port()).load(SeqCst);
            let others = self.chain(claim.port()).filter(|other| {
                other.number != node.number && Some(ClaimId(other.number)) != except
            });
            if let Some(errno) = self.newest_objection(claim, others) {
                node.set(Phase::Free);
                return Err(errno);
            }
            let saw_all = self.chain_version(claim.port()).load(SeqCst) == version;
            if saw_all && node.change(pending, owner, Phase::Holds).is_some() {
                return Ok(ClaimId(node.number));
            }
        }
    }

    /// Rivals may object with different errors, and Linux gives that of the one bound last.
    fn newest_objection<'a>(
        &self,
        claim: &PortClaim,
        others: impl Iterator<Item = Node<'a>>,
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
    fn contest(&self, claim: &PortClaim, other: Node<'_>) -> Option<Errno> {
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

    /// A second node holds the new claim while the first is rewritten, so the port is never free.
    pub(crate) fn replace_port(
        &self,
        owner: ProcessId,
        held: ClaimId,
        claim: &PortClaim,
    ) -> Result<()> {
        let node = self.node(held.0).ok_or(Errno::EINVAL)?;
        let stand_in = self.claim_port(owner, claim, Some(held))?;
        node.set(Phase::Private);
        node.write(claim);
        node.set(Phase::Holds);
        self.chain_version(claim.port()).fetch_add(1, SeqCst);
        self.release_port(stand_in);
        Ok(())
    }

    pub(crate) fn release_port(&self, held: ClaimId) {
        if let Some(node) = self.node(held.0) {
            node.set(Phase::Free);
        }
    }

    /// The owner of the claim in force on `port` that `rank` puts highest.
    pub(crate) fn best_claimant<R: Ord>(
        &self,
        port: u16,
        rank: impl Fn(&PortClaim) -> Option<R>,
    ) -> Option<ProcessId> {
        loop {
            let version = self.chain_version(port).load(SeqCst);
            let held = self
                .chain(port)
                .filter_map(Node::visible)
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
