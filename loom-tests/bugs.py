"""The bugs that ./mutants plants. They move code or change several places, which no
generated mutant does, or they once escaped the models."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Edit:
    """`old` must occur once in the file, in a function. White space in it matches any other."""

    file: str
    old: str
    new: str


@dataclass(frozen=True)
class Mutant:
    bug: str
    model: str
    """The one that must catch it."""
    edits: list[Edit]


MUTANTS = [
    Mutant(
        "the last command signals without the lock",
        "03-removal-vs-downcall",
        [Edit("crates/sync/src/revocable.rs", "let _sleep = self.0.sleep.lock();", "")],
    ),
    Mutant(
        "revocation overlooks an even number of users",
        "handle-triples-users",
        [
            Edit(
                "crates/sync/src/revocable.rs",
                "Ordering::AcqRel) >= USER",
                "Ordering::AcqRel) & USER != 0",
            )
        ],
    ),
    Mutant(
        "an id whose handler was replaced is scheduled while it runs",
        "id-pairs-bound",
        [
            Edit(
                "cm-core/src/engine/work.rs",
                "id.callback == CallbackState::Idle &&",
                "id.callback != CallbackState::Queued &&",
            )
        ],
    ),
    Mutant(
        "a waiting callback runs after a nonzero return",
        "01-callback-after-nonzero",
        [
            Edit(
                "cm-core/src/engine/work.rs",
                "destroy_after || flow == Flow::Destroy",
                "destroy_after || flow == Flow::Destroy && id.work.is_empty()",
            )
        ],
    ),
    Mutant(
        "removal is announced after a nonzero return",
        "nonzero-is-final",
        [
            Edit(
                "cm-core/src/engine/work.rs",
                "destroy_after || flow == Flow::Destroy",
                "destroy_after || flow == Flow::Destroy\n"
                "    && !matches!(id.work.front(), Some(Work::Notice(Event::DeviceRemoval)))",
            )
        ],
    ),
    Mutant(
        "destruction leaves an address query running",
        "02-handler-destroy-skips-cancel",
        [Edit("cm-core/src/engine/lifecycle.rs", "self.stop_timer(key);", "")],
    ),
    Mutant(
        "removal does not wait for other threads' callbacks",
        "06-work-queued-after-unplug",
        [Edit("cm-core/src/cm.rs", "engine = self.wait_until_gone(engine, key);", "")],
    ),
    Mutant(
        "listen checks and binds in two steps",
        "09-concurrent-downcalls",
        [
            Edit(
                "cm-core/src/explained.rs",
                "self.0.call(Command::Listen, Engine::listen)",
                "if self.info()?.state == crate::IdState::Idle {\n"
                "    self.bind(Address::ANY_V4)?;\n"
                "}\n"
                "self.0.call(Command::Listen, Engine::listen)",
            )
        ],
    ),
    Mutant(
        "destroy does not wait for a running callback",
        "18-request-vs-listener-destroy",
        [
            Edit(
                "cm-core/src/cm.rs",
                "Some(_) => drop(self.wait_until_gone(engine, key)),",
                "Some(_) => {}",
            )
        ],
    ),
    Mutant(
        "a listener is listed before its port is checked",
        "19-wildcard-unwind-vs-removal",
        [
            Edit(
                "cm-core/src/engine/bind.rs",
                "self.host.replace_port(held, &claim).map_err(refused)?;",
                "",
            ),
            Edit(
                "cm-core/src/engine/bind.rs",
                "self.set_state(key, IdState::Listen);",
                "self.host.replace_port(held, &claim).map_err(refused)?;\n"
                "self.set_state(key, IdState::Listen);",
            ),
        ],
    ),
    Mutant(
        "a second query may start beside the first",
        "20-resolve-twice",
        [
            Edit(
                "cm-core/src/engine/resolve.rs",
                "self.ids[key].state == IdState::AddrBound",
                "self.ids[key].state != IdState::Idle",
            )
        ],
    ),
    Mutant(
        "a callback's end wakes no destroyer",
        "21-neighbour-work-requeue",
        [Edit("cm-core/src/cm.rs", "self.wake_waiters(&engine);\n// A handler", "// A handler")],
    ),
    Mutant(
        "a rejected request stays in the table of duplicates",
        "22-rej-vs-req-setup",
        [
            Edit(
                "cm-core/src/engine/exchange.rs",
                "exchange.handshake.state().is_over()",
                "exchange.handshake.state().is_over()\n"
                "    && step.signal != Some(Signal::Rejected)",
            )
        ],
    ),
    Mutant(
        "the final message is chosen before the lock is taken",
        "23-destroy-vs-incoming-message",
        [
            Edit(
                "cm-core/src/engine/lifecycle.rs",
                "handshake.abandon()",
                "crate::handshake::Step { send: None, ..handshake.abandon() }",
            ),
            Edit(
                "cm-core/src/id.rs",
                "self.cm.destroy(self.key);",
                "let _ = match self.info().map(|info| info.handshake) {\n"
                "    Ok(Some(crate::HandshakeState::RepSent)) => self.reject(RejectReason::CONSUMER, &[]),\n"
                "    _ => self.disconnect(),\n"
                "};\n"
                "self.cm.destroy(self.key);",
            ),
        ],
    ),
    Mutant(
        "an unanswered lookup is not in the table",
        "24-sidr-table-unlocked",
        [Edit("cm-core/src/engine/receive.rs", "[Some(name), None]", "[None, None]")],
    ),
    Mutant(
        "removal does not wait for commands",
        "03-removal-vs-downcall",
        [Edit("ucma-shim/src/context.rs", "self.id.revoke();", "")],
    ),
    Mutant(
        "the removal event comes before the handle is closed",
        "04-lookup-revives-closed-id",
        [
            Edit(
                "ucma-shim/src/context.rs",
                "self.id.close();\nself.post(id, event);",
                "self.post(id, event);",
            )
        ],
    ),
    Mutant(
        "destroy checks and claims the handle in two steps",
        "05-removal-vs-destroy",
        [
            Edit(
                "ucma-shim/src/context.rs",
                "owner.queue = None;",
                "drop(owner);\nlet mut owner = self.owner();\nowner.queue = None;",
            )
        ],
    ),
    Mutant(
        "a handle is listed before its creation can fail",
        "07-half-built-handle",
        [
            Edit(
                "ucma-shim/src/channel.rs",
                "self.reserve_and_respond(respond)?;",
                "self.reserve_and_respond(|_| Ok(()))?;",
            ),
            Edit(
                "ucma-shim/src/channel.rs",
                "handle, id, uid);",
                "handle, id, uid);\n"
                "drop(events);\n"
                "respond(handle).inspect_err(|_| drop(self.destroy_id(handle)))?;",
            ),
        ],
    ),
    Mutant(
        "close does not wait for commands",
        "08-close-vs-downcall",
        [
            Edit(
                "ucma-shim/src/context.rs",
                "self.id.revoke().destroy();",
                "self.id.try_access().inspect(|id| id.destroy());",
            )
        ],
    ),
    Mutant(
        "migration ignores that the destination has closed",
        "10-migrate-vs-destroy",
        [Edit("ucma-shim/src/context.rs", "!destination.is_open()", "false")],
    ),
    Mutant(
        "an event is posted without the owner lock",
        "11-migrate-vs-event",
        [
            Edit(
                "ucma-shim/src/context.rs",
                "let owner = self.owner();\nlet Some(queue)",
                "let held = self.owner();\n"
                "let owner = Owner { queue: held.queue.clone(), uid: held.uid };\n"
                "drop(held);\n"
                "let Some(queue)",
            )
        ],
    ),
    Mutant(
        "migration counts events before it moves them",
        "12-migrate-vs-reap",
        [
            Edit("ucma-shim/src/context.rs", "let reported = detached.state.reported;", ""),
            Edit(
                "ucma-shim/src/context.rs",
                "let (mut source, mut other) =",
                "let reported = from.lock().state_of(self.handle).reported;\n"
                "let (mut source, mut other) =",
            ),
        ],
    ),
    Mutant(
        "a child speaks before it is accepted",
        "13-unclaimed-child-event",
        [Edit("ucma-shim/src/context.rs", "_ if uid == 0 => return,", "")],
    ),
    Mutant(
        "accept replies before it takes the owner lock",
        "14-accept-vs-disconnect",
        [
            Edit(
                "ucma-shim/src/commands.rs",
                "let mut owner = context.owner();\nid.accept(params)?;",
                "id.accept(params)?;\nlet mut owner = context.owner();",
            )
        ],
    ),
    Mutant(
        "leaving keeps the group's queued event",
        "15-join-rollback-vs-worker",
        [Edit("ucma-shim/src/queue.rs", "self.queue.remove(state.tickets.remove(place)?);", "")],
    ),
    Mutant(
        "join starts its work before it takes the owner lock",
        "16-double-join-rollback",
        [
            Edit(
                "ucma-shim/src/commands.rs",
                "let owner = context.owner();\n"
                "let queue = owner.queue()?;\n"
                "let membership = id.join(address)?;",
                "let membership = id.join(address)?;\n"
                "let owner = context.owner();\n"
                "let queue = owner.queue()?;",
            )
        ],
    ),
    Mutant(
        "leave frees a group before it has won it",
        "17-leave-vs-destroy-scan",
        [
            Edit("ucma-shim/src/commands.rs", "groups.release(group.0);", ""),
            Edit(
                "ucma-shim/src/commands.rs",
                "let left = context.owner()",
                "groups.release(group.0);\nlet left = context.owner()",
            ),
        ],
    ),
    Mutant(
        "migration locks its source first, whatever the channels' numbers",
        "handle-pairs-bound",
        [
            Edit(
                "ucma-shim/src/context.rs",
                "let destination = to.lock();\n(from.lock(), Some(destination))",
                "(from.lock(), Some(to.lock()))",
            )
        ],
    ),
    Mutant(
        "migrated events wake nobody",
        "handle-pairs-listening",
        [
            Edit(
                "ucma-shim/src/queue.rs",
                "for queued in detached.events { self.push(queued); }",
                "let notifier = self.notifier.take();\n"
                "for queued in detached.events { self.push(queued); }\n"
                "self.notifier = notifier;",
            )
        ],
    ),
    Mutant(
        "a handle's number is freed before it is hidden",
        "handle-pairs-accepted",
        [
            Edit("ucma-shim/src/context.rs", "tables.contexts.release(self.handle.0);", ""),
            Edit(
                "ucma-shim/src/context.rs",
                "tables.contexts.hide(self.handle.0);",
                "tables.contexts.release(self.handle.0);\ntables.contexts.hide(self.handle.0);",
            ),
        ],
    ),
    Mutant(
        "an acknowledgement signals without the lock",
        "verbs-pairs-unused",
        [Edit("verbs/src/shared_engine.rs", "let _waiting = self.waiting.lock();", "")],
    ),
    Mutant(
        "a CQ is destroyed without waiting for acknowledgements",
        "cq-event-vs-destroy",
        [Edit("verbs/src/shared_engine.rs", "!cq.completion_events.is_settled()", "false")],
    ),
    Mutant(
        "a destroyed CQ's events stay queued",
        "cq-event-vs-destroy",
        [Edit("verbs/src/completion.rs", "[channel].events.forget(id)", "[channel].users += 0")],
    ),
    Mutant(
        "a completion is not shown to pollers",
        "arm-vs-completion",
        [Edit("verbs/src/completion.rs", "self.backlog.0.store(true, Ordering::Release);", "")],
    ),
    Mutant(
        "deregistration keeps the key",
        "dereg-vs-write-packet",
        [
            Edit(
                "verbs/src/memory.rs",
                "resources.keys.remove(id);\nresources.pds[grant.pd]",
                "resources.pds[grant.pd]",
            )
        ],
    ),
    Mutant(
        "a peer checks its key again without a fence",
        "dereg-vs-direct-write",
        [Edit("crates/shm/src/published.rs", "fence(SeqCst);\nlet stands", "let stands")],
    ),
    Mutant(
        "revocation leaves the peer's iovec intact",
        "dereg-vs-direct-write",
        [Edit("crates/shm/src/published.rs", "slot.store(SLOT_LENGTH, 0, Relaxed);", "")],
    ),
    Mutant(
        "revocation does not wait for a copy in the kernel",
        "dereg-vs-direct-write",
        [
            Edit(
                "crates/shm/src/published.rs",
                "&& may_be_copying(",
                "&& false && may_be_copying(",
            )
        ],
    ),
    Mutant(
        "a waker reads the alarm without a fence",
        "ring-wakes-consumer",
        [Edit("crates/shm/src/alarm.rs", "fence(SeqCst);\nlet value", "let value")],
    ),
    Mutant(
        "a record's stamp is read without acquiring its body",
        "ring-wakes-consumer",
        [
            Edit(
                "crates/shm/src/ring.rs",
                "load(record.word(), Acquire)",
                "load(record.word(), Relaxed)",
            )
        ],
    ),
    Mutant(
        "a producer sleeps without looking for room again",
        "ring-wakes-producer",
        [
            Edit(
                "crates/shm/src/ring.rs",
                "alarm::set(&self.words, ROOM_ALARM);\nself.head = self.words.load(HEAD, Acquire);",
                "alarm::set(&self.words, ROOM_ALARM);",
            )
        ],
    ),
    Mutant(
        "a consumer gives cells back without releasing its reads",
        "ring-wraps-long-records",
        [Edit("crates/shm/src/ring.rs", "self.head.count, Release)", "self.head.count, Relaxed)")],
    ),
    Mutant(
        "a consumer that gives back little at a time never looks for a waiting producer",
        "ring-throttles-looks",
        [
            Edit("crates/shm/src/ring.rs", "self.looked_at = self.head.count;", ""),
            Edit(
                "crates/shm/src/ring.rs",
                "self.head.count - self.looked_at",
                "self.head.count - std::mem::replace(&mut self.looked_at, self.head.count)",
            ),
        ],
    ),
    Mutant(
        "a claim moves back to its entry unannounced",
        "port-update-pairs",
        [
            Edit(
                "crates/shm/src/ports.rs",
                "self.chain_version(claim.port()).fetch_add(1, SeqCst); self.release_port",
                "self.release_port",
            )
        ],
    ),
    Mutant(
        "a favourite enters without seeing that it still is one",
        "favourite-vs-intruder",
        [Edit("crates/sync/src/biased.rs", "(self.favourite.load(Relaxed) == favourite)", "true")],
    ),
    Mutant(
        "unlinked memory is freed at once",
        "lookup-vs-reclamation",
        [
            Edit(
                "crates/sync/src/handle_table.rs",
                "pinned.defer_unchecked(move || drop(Box::from_raw(unlinked)))",
                "drop(Box::from_raw(unlinked))",
            )
        ],
    ),
]
