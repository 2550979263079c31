"""Why each generated mutant that no model or test catches is left alive.

An *equivalent* mutant changes no result of the shipped code, at most its speed. One that is *beyond
loom* may well be a bug, but showing that takes something which loom does not model.
"""

EQUIVALENT, BEYOND_LOOM = "equivalent", "beyond loom"
EXPLANATIONS: dict[str, str] = {}
"""From a mutant's name to its kind."""


def explain(kind: str, _reason: str, file: str, *mutants: str) -> None:
    EXPLANATIONS.update({f"{file}: {mutant}": kind for mutant in mutants})


explain(
    BEYOND_LOOM,
    "Loom puts a full fence in place of `membarrier`, and has no compiler to reorder anything.",
    "crates/sync/src/barrier.rs",
    "real::light: remove compiler_fence(Ordering::SeqCst);",
    "real::light: return ()",
    "real::light: compiler_fence(Ordering::[SeqCst -> AcqRel]);",
    "real::heavy: return true",
)
explain(
    BEYOND_LOOM,
    "It shows only if a sandbox forbids `membarrier` after the process has registered for it.",
    "crates/sync/src/barrier.rs",
    "real::heavy: if [! -> ]worked {",
    "real::heavy: remove sleep_microseconds(50_000);",
)
explain(
    BEYOND_LOOM,
    "It shows only if signals keep interrupting the sleep.",
    "crates/sync/src/barrier.rs",
    "real::sleep_microseconds: remove remaining = rest;",
)
explain(
    EQUIVALENT,
    "This is the models' stand-in, which is not shipped.",
    "crates/sync/src/barrier.rs",
    "modelled::prepare: return false",
)
explain(
    EQUIVALENT,
    "Whoever reads `true` stays out. The store that lets it in is a later one, which releases.",
    "crates/sync/src/biased.rs",
    "BiasedMutex::enter_as_favourite: seat.is_inside.store(true, [Release -> Relaxed]);",
)
explain(
    EQUIVALENT,
    "A former favourite's flag is then checked once more, and is down unless it is entering.",
    "crates/sync/src/biased.rs",
    "BiasedMutex::dismiss_favourite: remove turns.leaving = NOBODY;",
)
explain(
    EQUIVALENT,
    "A watcher that sees no event reads nothing else.",
    "crates/sync/src/event_flag.rs",
    "EventFlag::clear: self.has_event.store(false, [Release -> Relaxed]);",
)
explain(
    EQUIVALENT,
    "No edge is given without an event, and the next event owes one anyway.",
    "crates/sync/src/event_flag.rs",
    "EventFlag::clear: remove state.owes_edge = false;",
)
explain(
    EQUIVALENT,
    "Every writer holds the lock, which orders it after the writer of the old pointer.",
    "crates/sync/src/handle_table.rs",
    "HandleTable::reserve: let outgrown = self.slots.swap(grown, Ordering::[AcqRel -> Release]);",
    "HandleTable::replace: let old = self.slots(&pinned)[handle as usize].swap(entry, Ordering::[AcqRel -> Release]);",
)
explain(
    BEYOND_LOOM,
    "Only an optimising compiler would drop the trial allocation.",
    "crates/sync/src/lib.rs",
    "can_allocate: remove std::hint::black_box(trial);",
)
explain(
    EQUIVALENT,
    "This is a check for the models, which is not shipped.",
    "crates/sync/src/reclaimed.rs",
    "Reclaimed::drop: remove self.accesses.with_mut(|_| {});",
    "Reclaimed::drop: return ()",
)
explain(
    EQUIVALENT,
    "Only a user's leaving publishes anything, and only a revoker reads that. The value itself is "
    "complete before it is shared.",
    "crates/sync/src/revocable.rs",
    "Revocable::try_access: self.state.fetch_update(Ordering::[AcqRel -> Acquire], Ordering::Acquire, admit).ok()?;",
    "Revocable::try_access: self.state.fetch_update(Ordering::[AcqRel -> Release], Ordering::Acquire, admit).ok()?;",
    "Revocable::try_access: self.state.fetch_update(Ordering::AcqRel, Ordering::[Acquire -> Relaxed], admit).ok()?;",
    "Revocable::is_revoked: self.state.load(Ordering::[Acquire -> Relaxed]) & REVOKED != 0",
    "Revocable::close: self.state.fetch_or(REVOKED, Ordering::[AcqRel -> Acquire]);",
    "Revocable::close: self.state.fetch_or(REVOKED, Ordering::[AcqRel -> Release]);",
    "Revocable::revoke: if self.state.fetch_or(REVOKED, Ordering::[AcqRel -> Acquire]) >= USER {",
    "Access::drop: if self.0.state.fetch_sub(USER, Ordering::[AcqRel -> Release]) == USER | REVOKED {",
)
explain(
    BEYOND_LOOM,
    "Only the last user signals, so it takes a spurious wake-up.",
    "crates/sync/src/revocable.rs",
    "Revocable::revoke: wait once in while self.state.load(Ordering::Acquire) >= USER {",
)
explain(
    EQUIVALENT,
    "Having had the lock is enough: the waiter is then asleep, or has yet to check.",
    "crates/sync/src/revocable.rs",
    "Access::drop: let go at once let _sleep = self.0.sleep.lock();",
)
explain(
    EQUIVALENT,
    "The operands share no bit.",
    "crates/sync/src/revocable.rs",
    "Access::drop: if self.0.state.fetch_sub(USER, Ordering::AcqRel) == USER [| -> ^] REVOKED {",
)
explain(
    EQUIVALENT,
    "The operands share no bit.",
    "crates/shm/src/ports.rs",
    "State::next: u64::from(owner) << 32 [| -> ^] u64::from((self.0 as u32 & !3).wrapping_add(4)) | phase as u64,",
    "State::next: u64::from(owner) << 32 | u64::from((self.0 as u32 & !3).wrapping_add(4)) [| -> ^] phase as u64,",
)
explain(
    EQUIVALENT,
    "No two claims have the same serial number.",
    "crates/shm/src/ports.rs",
    "PortTable::newest_objection: if newest.is_none_or(|(newest, _)| serial [> -> >=] newest) {",
)
explain(
    BEYOND_LOOM,
    "The protocol is argued from the single order of all `SeqCst` accesses. Loom does not model "
    "that order, so its silence proves nothing.",
    "crates/shm/src/ports.rs",
    "Entry::change: self.words[STATE].compare_exchange(from.0, next.0, SeqCst, [SeqCst -> Acquire]).ok().map(|_| next)",
    "Entry::change: self.words[STATE].compare_exchange(from.0, next.0, SeqCst, [SeqCst -> Relaxed]).ok().map(|_| next)",
    "Entry::visible: let words = std::array::from_fn(|index| self.words[CLAIM + index].load([SeqCst -> Acquire]));",
    "PortTable::chain: std::iter::successors(first, |entry| self.entry(entry.words[NEXT].load([SeqCst -> Acquire])))",
    "PortTable::chain: std::iter::successors(first, |entry| self.entry(entry.words[NEXT].load([SeqCst -> Relaxed])))",
    "PortTable::private_entry: let _ = self.chain_head(port).fetch_update(SeqCst, [SeqCst -> Acquire], |first| {",
    "PortTable::private_entry: let _ = self.chain_head(port).fetch_update(SeqCst, [SeqCst -> Relaxed], |first| {",
    "PortTable::private_entry: entry.words[NEXT].store(first, [SeqCst -> Release]);",
    "PortTable::private_entry: entry.words[NEXT].store(first, [SeqCst -> Relaxed]);",
    "PortTable::claim_port: let version = self.chain_version(claim.port()).load([SeqCst -> Acquire]);",
    "PortTable::claim_port: let version = self.chain_version(claim.port()).load([SeqCst -> Relaxed]);",
    "PortTable::claim_port: let saw_all = self.chain_version(claim.port()).load([SeqCst -> Acquire]) == version;",
    "PortTable::claim_port: let saw_all = self.chain_version(claim.port()).load([SeqCst -> Relaxed]) == version;",
    "PortTable::replace_port: self.chain_version(claim.port()).fetch_add(1, [SeqCst -> AcqRel]);",
    "PortTable::replace_port: self.chain_version(claim.port()).fetch_add(1, [SeqCst -> Relaxed]);",
    "PortTable::replace_port: self.chain_version(claim.port()).fetch_add(1, [SeqCst -> AcqRel]); #2",
    "PortTable::replace_port: self.chain_version(claim.port()).fetch_add(1, [SeqCst -> Relaxed]); #2",
    "PortTable::best_claimant: let version = self.chain_version(port).load([SeqCst -> Acquire]);",
    "PortTable::best_claimant: let version = self.chain_version(port).load([SeqCst -> Relaxed]);",
    "PortTable::best_claimant: if self.chain_version(port).load([SeqCst -> Acquire]) == version {",
    "PortTable::best_claimant: if self.chain_version(port).load([SeqCst -> Relaxed]) == version {",
)
explain(
    BEYOND_LOOM,
    "A reader could then take a half-written claim for a whole one, if its second look at the "
    "state were stale. Loom never lets that `SeqCst` load be.",
    "crates/shm/src/ports.rs",
    "Entry::write: word.store(value, [Release -> Relaxed]);",
    "Entry::visible: let words = std::array::from_fn(|index| self.words[CLAIM + index].load([SeqCst -> Relaxed]));",
)
explain(
    EQUIVALENT,
    "The operands share no bit.",
    "crates/shm/src/published.rs",
    "pack: u64::from(high) << 32 [| -> ^] u64::from(low)",
    "Table::publish_copies: |mark: CopyMark| pack(mark.peer.0, u32::from(mark.run) << 24 [| -> ^] mark.next.get());",
)
explain(
    EQUIVALENT,
    "The operands share no bit.",
    "crates/shm/src/ring.rs",
    "Producer::publish: record.tag() << 32 [| -> ^] u64::from(kind) << 24 | length as u64,",
    "Producer::publish: record.tag() << 32 | u64::from(kind) << 24 [| -> ^] length as u64,",
)
explain(
    EQUIVALENT,
    "The producer reads the consumer's position once more, and finds the room that it had.",
    "crates/shm/src/ring.rs",
    "Producer::reserve: if self.free() [< -> <=] needed && !self.await_room(needed) {",
)
explain(
    EQUIVALENT,
    "More cells are cleaned than need it. The cell after a record is always free.",
    "crates/shm/src/ring.rs",
    "Producer::reserve: if cells [> -> >=] 1 {",
    "Producer::reserve: self.dirty_until = self.tail.count + skipped + cells [+ -> *] self.tail.cells;",
    "Producer::publish: if self.tail.count [< -> <=] self.dirty_until {",
)
explain(
    EQUIVALENT,
    "The handler is dropped at the end of the block, which is also after the lock.",
    "cm-core/src/cm.rs",
    "Cm::destroy: remove drop(handler);",
)
explain(
    EQUIVALENT,
    "The wait returns at once for an id whose callback runs on this thread.",
    "cm-core/src/cm.rs",
    "Cm::destroy: Some(runner) if [runner == ThreadToken::current() -> false] => {}",
)
explain(
    EQUIVALENT,
    "The count only spares a signal when nobody waits.",
    "cm-core/src/cm.rs",
    "Cm::wake_waiters: if engine.waiters [> -> >=] 0 {",
    "Cm::wait_until_gone: remove engine.waiters -= 1;",
    "Cm::wait_until_gone: engine.waiters [-= -> +=] 1;",
    "Cm::wait_until_gone: engine.waiters [-= -> /=] 1;",
)
explain(
    EQUIVALENT,
    "Removal destroys at once only ids that have no handler, and nobody waits for those.",
    "cm-core/src/cm.rs",
    "Cm::remove_device: remove self.wake_waiters(&engine);",
)
explain(
    EQUIVALENT,
    "The caller looks for a packet again, and comes back if there is none.",
    "cm-core/src/sim/medium.rs",
    "Medium::await_packet: wait once in while self.lock().sent.is_empty() {",
)
explain(
    EQUIVALENT,
    "The entry that stays names a destroyed context, so leaving still gives ENOENT, and the next "
    "join replaces it.",
    "ucma-shim/src/context.rs",
    "Context::destroy: remove tables.groups.hide(group.handle.0);",
)
explain(
    EQUIVALENT,
    "The caller tries to fetch again, and comes back if there is no event.",
    "ucma-shim/src/rdmacm/channel.rs",
    "EventChannel::await_readable: wait once in while !*is_readable {",
)
explain(
    EQUIVALENT,
    "The flag only says whether to take the lock, under which the completions are read.",
    "verbs/src/completion.rs",
    "Backlog::is_empty: !self.0.load(Ordering::[Acquire -> Relaxed])",
    "Cq::announce: self.backlog.0.store(true, Ordering::[Release -> Relaxed]);",
    "Engine::poll_cq: cq.backlog.0.store(false, Ordering::[Release -> Relaxed]);",
    "Resources::remove_completions: cq.backlog.0.store(!cq.entries.is_empty(), Ordering::[Release -> Relaxed]);",
)
explain(
    EQUIVALENT,
    "Having had the lock is enough: the waiter is then asleep, or has yet to check.",
    "verbs/src/shared_engine.rs",
    "SharedEngine::wake_waiters: let go at once let _waiting = self.waiting.lock();",
)
