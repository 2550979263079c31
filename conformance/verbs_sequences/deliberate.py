"""Where softcm's verbs differ from Linux's on purpose. docs/differences.md explains each.

A rewrite turns one side's answer into the other's, and the comparison goes on. After a difference
that `listed` names, the two are in different states, so the comparison ends there.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from sequences.transcript import Sequence

SOFT_ROCE_READ_LIMIT = 128
OWN_QKEY = 0x80000000
SMALLEST_MTU = 256
SENDING = r"(send|write|read|add|swap|bind|invalidate)\S*"


@dataclass
class Step:
    """A step, and the parts of both answers to it."""

    text: str
    linux: list[str]
    softcm: list[str]

    @property
    def command(self) -> str:
        return self.text.split()[0]

    @property
    def subject(self) -> str:
        return "".join(self.text.split()[1:2])

    @property
    def length(self) -> int:
        """Of a step that posts work."""
        found = re.match(r"\S+ \S+ (\d+)", self.text)
        return int(found[1]) if found else 0

    def key(self, name: str) -> str | None:
        found = re.search(rf" {name}=(\S+)", self.text)
        return found[1] if found else None

    def number(self, name: str) -> int:
        return int(self.key(name) or "0", 0)

    def only_softcm(self, pattern: str) -> list[re.Match[str]]:
        matches = (re.fullmatch(pattern, part) for part in self.softcm if part not in self.linux)
        return [match for match in matches if match]

    def only_linux(self, pattern: str) -> list[re.Match[str]]:
        matches = (re.fullmatch(pattern, part) for part in self.linux if part not in self.softcm)
        return [match for match in matches if match]

    def differs_only_in(self, pattern: str) -> bool:
        left, right = (
            [part for part in answer if not re.fullmatch(pattern, part)]
            for answer in (self.linux, self.softcm)
        )
        return left == right

    def statuses(self, queue: str, linux: str, softcm: str) -> list[str]:
        """The requests, such as `a send 3`, that completed with these two statuses."""
        requests = (match[1] for match in self.only_softcm(rf"(\S+ {queue} \d+) {softcm}"))
        return [request for request in requests if f"{request} {linux}" in self.linux]

    def ignore_parts_with(self, text: str) -> None:
        for answer in self.linux, self.softcm:
            answer[:] = [part for part in answer if text not in part]

    def correct_linux(self, wrong: str, right: str) -> None:
        self.linux[self.linux.index(wrong)] = right


def steps_of(linux: Sequence, softcm: Sequence) -> list[Step]:
    answers = zip(linux.steps, linux.answers, softcm.answers, strict=False)
    return [Step(text, left.split("; "), right.split("; ")) for text, left, right in answers]


def state_before(steps: list[Step], qp: str) -> str:
    """By Linux's answers."""
    changes = [part for step in steps for part in step.linux if part.startswith(f"{qp} is ")]
    return changes[-1].split()[-1] if changes else "RESET"


# ---- Rewrites. Each is given the steps up to the one to rewrite, which is the last.


def history(steps: list[Step], pattern: str) -> bool:
    """Whether any of the steps matches from its start."""
    return any(re.match(pattern, step.text) for step in steps)


def repeated_events(steps: list[Step]) -> None:
    """Soft-RoCE raises these two again for each later completion."""
    step = steps[-1]
    for part in list(step.linux):
        if part.endswith(("event CQ_ERR", "event QP_LAST_WQE_REACHED")):
            is_extra = step.linux.count(part) > step.softcm.count(part)
            if is_extra and any(part in s.softcm for s in steps):
                step.linux.remove(part)


def drained_unasked(steps: list[Step]) -> None:
    step = steps[-1]
    for found in step.only_linux(r"(\S+) event SQ_DRAINED"):
        drains = [s for s in steps if s.text.startswith(f"modify {found[1]} SQD")]
        if drains and not drains[-1].number("notify"):
            step.linux.remove(found[0])


def numbers_after_failure(steps: list[Step]) -> None:
    """How far a failed QP's packets had got is a matter of timing."""
    step = steps[-1]
    if step.command == "query" and state_before(steps, step.subject) == "ERR":
        step.ignore_parts_with("-psn=")


def events_of_hardware(steps: list[Step]) -> None:
    """Each is allowed only in the state of the QP in which hardware raises it."""
    step = steps[-1]
    for found in step.only_softcm(r"(\S+) event (QP_ACCESS_ERR|QP_REQ_ERR)"):
        if f"{found[1]} is ERR" in step.linux:
            step.softcm.remove(found[0])
    for found in step.only_softcm(r"(\S+) event COMM_EST"):
        if "RTR" in (state_before(steps[:-1], found[1]), state_before(steps, found[1])):
            step.softcm.remove(found[0])


def local_errors(steps: list[Step]) -> None:
    """Soft-RoCE flushes a request that its own end finds wrong. Each status needs its cause."""
    step = steps[-1]
    causes = {
        "LOC_PROT_ERR": r"\S+ {qp} .*(bad-lkey|mr=|at=)",
        "MW_BIND_ERR": r"bind {qp} ",
        "LOC_QP_OP_ERR": r"invalidate {qp} |send\S* {qp} .*ah=",
    }
    for status, cause in causes.items():
        for request in step.statuses("send", "WR_FLUSH_ERR", status):
            qp = request.split()[0]
            is_lacking = status == "LOC_QP_OP_ERR" and posted_lacking_opcode(steps, qp)
            if is_lacking or history(steps, cause.format(qp=qp)):
                step.correct_linux(f"{request} WR_FLUSH_ERR", f"{request} {status}")


def posted_lacking_opcode(steps: list[Step], qp: str) -> bool:
    lacking = {"uc": "read|add|swap|send-inv", "ud": r"read|add|swap|send-inv|write\S*"}
    return any(
        history(steps, f"qp {qp} {service}") and history(steps, f"({opcodes}) {qp} ")
        for service, opcodes in lacking.items()
    )


def bad_receive_key(steps: list[Step]) -> None:
    step = steps[-1]
    if history(steps, r"recv .*(bad-lkey|mr=|at=)"):
        for request in step.statuses("recv", "LOC_QP_OP_ERR", "LOC_PROT_ERR"):
            step.correct_linux(f"{request} LOC_QP_OP_ERR", f"{request} LOC_PROT_ERR")


def bytes_of_failed_message(steps: list[Step]) -> None:
    """Linux delivers the packets ahead of the one that fails. UC does not say that one did."""
    step = steps[-1]
    has_failed = any(part.endswith("ERR") for part in step.linux)
    is_dropped = step.command in ("send", "send-imm", "write-imm") and not any(
        re.search(" recv .* RECV", part) for part in step.linux
    )
    if step.length > SMALLEST_MTU and (has_failed or is_dropped):
        step.ignore_parts_with(" bytes ")


def lacked_receive(step: Step) -> bool:
    """Whether a write of several packets found no receive for its immediate data."""
    received = "".join(step.linux).count("RECV_RDMA_WITH_IMM")
    is_long = step.command == "write-imm" and step.length > SMALLEST_MTU
    return is_long and received < max(step.number("count"), 1)


def bytes_ahead_of_receive(steps: list[Step]) -> None:
    """Only the last packet of a write with immediate data waits for a receive on Linux."""
    step = steps[-1]
    has_waited = any(s.command == "write-imm" and s.length > SMALLEST_MTU for s in steps[:-1])
    if has_waited and step.command == "recv" and "RECV_RDMA_WITH_IMM" in "".join(step.linux):
        for answer in step.linux, step.softcm:
            answer[:] = [re.sub(r" bytes \d+\.\.(\d+) .*", r" bytes to \1", it) for it in answer]


def numbers_ahead_of_receive(steps: list[Step]) -> None:
    """Those packets count in the responder's `rq_psn` too."""
    step = steps[-1]
    if step.command == "query" and any(map(lacked_receive, steps)):
        step.ignore_parts_with("rq-psn=")


def numbers_after_kill(steps: list[Step]) -> None:
    """A killed process can no longer say how many direct copies it made."""
    step = steps[-1]
    # A QP with a capital letter is the second process's.
    if step.command == "query" and history(steps, "kill") and history(steps, "(write|read) [A-Z]"):
        step.ignore_parts_with("rq-psn=")


def begun_shared_receive(steps: list[Step]) -> None:
    """Soft-RoCE loses the receive that an unfinished message took from an SRQ."""
    step = steps[-1]
    if any(s.command.startswith("send") and s.length > SMALLEST_MTU for s in steps):
        for found in step.only_softcm(r"(\S+) recv \d+ WR_FLUSH_ERR")[:1]:
            if f"{found[1]} event QP_LAST_WQE_REACHED" in step.linux:
                step.softcm.remove(found[0])


def invalidation_flag(steps: list[Step]) -> None:
    step = steps[-1]
    if any(s.command == "send-inv" for s in steps):
        for found in step.only_softcm(r"(\S+ recv \d+ RECV length=\d+) invalidated"):
            if found[1] in step.linux:
                step.correct_linux(found[1], found[0])


def flushes_that_fit(steps: list[Step]) -> None:
    """A QP's two queues are flushed in either order, so an overrun may keep either's completions."""
    step = steps[-1]
    if step.command == "poll" and any(f"{step.subject} event CQ_ERR" in s.linux for s in steps):
        for answer in step.linux, step.softcm:
            flushes = (re.sub(r" (send|recv) \d+ WR_FLUSH_ERR", " flush", part) for part in answer)
            answer[:] = sorted(flushes)


def removal(steps: list[Step]) -> None:
    """Linux leaves the device's objects as they are until every process has closed it."""
    step = steps[-1]
    if step.command == "unplug":
        events = "DEVICE_FATAL|QP_LAST_WQE_REACHED"
        effects = rf"is UNKNOWN|(send|recv) \d+ WR_FLUSH_ERR|wakes|event ({events})"
        for found in step.only_softcm(rf"\S+ ({effects})"):
            step.softcm.remove(found[0])


REWRITES: tuple[Callable[[list[Step]], None], ...] = (
    repeated_events,
    drained_unasked,
    numbers_after_failure,
    events_of_hardware,
    local_errors,
    bad_receive_key,
    bytes_of_failed_message,
    bytes_ahead_of_receive,
    numbers_ahead_of_receive,
    numbers_after_kill,
    begun_shared_receive,
    invalidation_flag,
    flushes_that_fit,
    removal,
)


def receive_too_small(steps: list[Step]) -> None:
    """Looks at the whole sequence, since a held CQ can show either end's completion later."""
    receives = [(s, r) for s in steps for r in s.statuses("recv", "LOC_QP_OP_ERR", "LOC_LEN_ERR")]
    sends = [(s, r) for s in steps for r in s.statuses("send", "REM_OP_ERR", "REM_INV_REQ_ERR")]
    for step, request in receives:
        step.correct_linux(f"{request} LOC_QP_OP_ERR", f"{request} LOC_LEN_ERR")
    # A CQ that is never polled hides the receive's completion.
    shortest = min((s.length for s in steps if s.command == "recv"), default=None)
    is_hidden = history(steps, "cq .* held") and shortest is not None
    hidden = [s for s, _ in sends if is_hidden and s.length > (shortest or 0)]
    for step, request in sends[: max(len(receives), len(hidden))]:
        step.correct_linux(f"{request} REM_OP_ERR", f"{request} REM_INV_REQ_ERR")


def comparable(linux: Sequence, softcm: Sequence) -> tuple[Sequence, Sequence]:
    """Takes out the differences after which the comparison can go on."""
    steps = steps_of(linux, softcm)
    for end in range(len(steps)):
        for rewrite in REWRITES:
            rewrite(steps[: end + 1])
    receive_too_small(steps)
    left = tuple("; ".join(step.linux) for step in steps)
    right = tuple("; ".join(step.softcm) for step in steps)
    return (
        replace(linux, answers=left + linux.answers[len(steps) :]),
        replace(softcm, answers=right + softcm.answers[len(steps) :]),
    )


def avoid_kernel_faults(steps: tuple[str, ...]) -> tuple[str, ...]:
    """The shrinker asks for this. Here the player itself skips the step that crashes Linux."""
    return steps


# ---- Differences that end the comparison


def error_woke_solicited_cq(steps: list[Step]) -> bool:
    step = steps[-1]
    woken = step.only_softcm(r"(\S+) wakes")
    armed = {s.subject: s.text for s in steps if s.command == "arm"}
    # A held CQ hides the flush of work that is posted in the error state.
    is_flushed = state_before(steps, step.subject) == "ERR"
    return (
        [part for part in step.softcm if part not in (found[0] for found in woken)] == step.linux
        and all(armed.get(found[1], "").endswith(" solicited") for found in woken)
        and (is_flushed or any(part.endswith("ERR") for part in step.linux))
    )


def ran_past_window(steps: list[Step]) -> bool:
    step = steps[-1]
    binds = [s.text.split() for s in steps if s.command == "bind"]
    sizes = [int(words[3], 0) for words in binds if words[2] == step.key("to")]
    return (
        step.command in ("write", "read", "add", "swap")
        and sizes != []
        and step.number("offset") + step.length > sizes[-1]
        and not any("REM_ACCESS_ERR" in part for part in step.linux)
        and not any(" bytes " in part for part in step.softcm)
    )


def receive_posted_in_error(steps: list[Step]) -> bool:
    """A held CQ shows the flush later, or only by an overrun or a wake-up."""
    late = {
        s.subject
        for index, s in enumerate(steps)
        if s.command == "recv" and state_before(steps[:index], s.subject) == "ERR"
    }
    step = steps[-1]
    effects = rf"({'|'.join(late)}) recv \d+ WR_FLUSH_ERR|\S+ (wakes|event CQ_ERR)"
    is_about_room = step.command in ("recv", "resize") and step.linux[0] != step.softcm[0]
    overran = step.command == "poll" and any("CQ_ERR" in "".join(s.softcm) for s in steps)
    return bool(late) and (step.differs_only_in(effects) or is_about_room or overran)


def completions_kept_after_reset(steps: list[Step]) -> bool:
    step = steps[-1]
    reset = "|".join(s.subject for s in steps if re.match(r"modify \S+ RESET", s.text))
    effects = rf"({reset}) (send|recv) \d+ .*|\S+ event CQ_ERR"
    shows = step.command == "poll" or step.only_linux(r"\S+ event CQ_ERR") != []
    # A CQ that has overrun once says nothing of the next time, but its QP fails.
    is_still_full = any("CQ_ERR" in "".join(s.linux) for s in steps[:-1])
    fails_again = is_still_full and step.only_linux(rf"({reset}) is ERR") != []
    return (
        bool(reset)
        and history(steps, "cq .* held")
        and (fails_again or shows and step.differs_only_in(effects))
    )


def send_refused_before_rts(steps: list[Step]) -> bool:
    """The provider has queued it, so it runs or is flushed later, or the queue stays stuck."""
    return any(
        re.fullmatch(SENDING, s.command)
        and s.linux[0].startswith("EINVAL")
        and state_before(steps[:index], s.subject) in ("RESET", "INIT", "RTR")
        and (s is not steps[-1] or s.differs_only_in(r"EINVAL posted=\d+"))
        for index, s in enumerate(steps)
    )


def work_posted_while_drained(steps: list[Step]) -> bool:
    return any(
        re.fullmatch(SENDING, s.command)
        and state_before(steps[:index], s.subject) == "SQD"
        and history(steps[index:], f"modify {s.subject} RTS")
        for index, s in enumerate(steps)
    )


def unchecked_attribute(steps: list[Step]) -> bool:
    step = steps[-1]
    is_without_state = step.command == "modify" and "=" in step.text.split()[2]
    return (step.linux[0], step.softcm[0]) == ("ok", "EINVAL") and (
        is_without_state or step.number("pkey") > 0 or step.key("mtu") == "0"
    )


def inline_read(steps: list[Step]) -> bool:
    step = steps[-1]
    return history([step], "(read|add|swap) .* inline") and step.softcm[0].startswith("EINVAL")


def read_of_other_mtu(steps: list[Step]) -> bool:
    """A held CQ shows the status later."""
    step = steps[-1]
    mtus = {s.key("mtu") or "3" for s in steps if s.command in ("ready", "rtr")}
    has_status = step.only_softcm(r"\S+ send \d+ BAD_RESP_ERR") != []
    fails_now = step.command == "read" and step.only_softcm(r"\S+ is ERR") != []
    return len(mtus) > 1 and history(steps, "read ") and (has_status or fails_now)


def number_behind(steps: list[Step]) -> bool:
    """Soft-RoCE acknowledges a request that it takes for a repeat, with a number of its own."""
    starts = [s for s in steps if s.command in ("ready", "rtr", "rts")]
    sent, expected = ({s.key(name) or "100" for s in starts} for name in ("sq-psn", "rq-psn"))
    gave_up = steps[-1].only_softcm(r"\S+ (send \d+ RETRY_EXC_ERR|is ERR)")
    peers = [s.text.split()[2] for s in starts if s.command != "rts" and s.linux[0] == "ok"]
    shares_peer = len(set(peers)) < len(peers)
    # With no time-out, softcm waits for ever instead of giving up.
    waits = any(s.key("timeout") == "0" for s in starts)
    acknowledged = steps[-1].only_linux(r"\S+ send \d+ .*") if waits else []
    senders = {s.subject for s in steps if re.fullmatch(SENDING, s.command)}
    if shares_peer and len(senders) > 1:
        return True
    return len(sent | expected) > 1 and gave_up + acknowledged != []


def fenced_read_retried(steps: list[Step]) -> bool:
    step = steps[-1]
    gave_up = step.only_softcm(rf"{step.subject} is ERR")
    finished = r"send \d+ (RDMA_READ|FETCH_ADD|COMP_SWAP).*|bytes .*"
    linux_stalled = step.only_softcm(rf"{step.subject} ({finished})")
    return history([step], "(read|add|swap) .* fence") and gave_up + linux_stalled != []


def local_error_overtook(steps: list[Step]) -> bool:
    """Linux fails the QP at once, where softcm lets earlier work end first."""
    step = steps[-1]
    is_suspect = history([step], r".*(bad-lkey|mr=|at=)|bind |invalidate ")
    earlier_waits = history(steps[:-1], rf"{SENDING} {step.subject} ") and step.softcm == ["ok"]
    return is_suspect and earlier_waits and f"{step.subject} is ERR" in step.linux


def uc_receive_too_small(steps: list[Step]) -> bool:
    step = steps[-1]
    failed = [found[1] for found in step.only_linux(r"(\S+) is ERR")]
    shortest = min((s.length for s in steps if s.command == "recv"), default=step.length)
    is_too_long = shortest < step.length or history(steps, "recv .* sges=0")
    return (
        step.command.startswith("send")
        and is_too_long
        and any(history(steps, f"qp {qp} uc") for qp in failed)
    )


def uc_invalidation(steps: list[Step]) -> bool:
    step = steps[-1]
    return (
        step.command == "invalidate"
        and history(steps, f"qp {step.subject} uc")
        and step.only_linux(f"{step.subject} is ERR") != []
    )


def uc_message_after_broken_one(steps: list[Step]) -> bool:
    """Soft-RoCE is still dropping the rest of a message whose last packet found no receive."""
    broken = [s for s in steps if lacked_receive(s) and history(steps, f"qp {s.subject} uc")]
    return any(s is not steps[-1] or s.number("count") > 1 for s in broken)


def retries_for_ever(steps: list[Step]) -> bool:
    """A count above 7 reaches 7, and stays there."""
    gave_up = steps[-1].only_softcm(r"(\S+) is ERR")
    endless = {s.subject for s in steps if s.number("retry") >= 7}
    return any(found[1] in endless for found in gave_up)


def reset_while_draining(steps: list[Step]) -> bool:
    step = steps[-1]
    return (
        history([step], r"modify \S+ RESET")
        and state_before(steps, step.subject) == "SQD"
        and (step.linux[0], step.softcm[0]) == ("EINVAL", "ok")
    )


def drained_after_wrap(steps: list[Step]) -> bool:
    """Soft-RoCE takes what earlier work left in the next slot for work in progress."""
    step = steps[-1]
    qp = step.subject
    if not history([step], r"modify \S+ SQD"):
        return False
    created = [s for s in steps if s.command == "qp" and s.subject == qp]
    slots = max((1 << int(s.key("sends") or "15").bit_length() for s in created), default=0)
    posts = sum(max(s.number("count"), 1) for s in steps if history([s], f"{SENDING} {qp} "))
    return posts >= slots and step.differs_only_in(f"{qp} event SQ_DRAINED")


def reset_with_work(steps: list[Step]) -> bool:
    """Only a QP with no time-out can still have work when the next step comes."""
    for index, reset in enumerate(steps[:-1]):
        qp, earlier = reset.subject, steps[:index]
        if history([reset], r"modify \S+ RESET") and history(earlier, rf"\S+ {qp} .*timeout=0"):
            posts = [s for s in earlier if history([s], f"{SENDING} {qp} ")]
            if any(f"{qp} send " not in "".join(s.linux) for s in posts):
                return True
    return False


def own_qkey_dropped(steps: list[Step]) -> bool:
    """A held CQ shows the datagram later, or only by an overrun."""
    step = steps[-1]
    sends = [s for s in steps if s.command.startswith("send") and s.number("qkey") == OWN_QKEY]
    is_shown_now = step in sends and all(part in step.softcm for part in step.linux)
    is_shown_later = step.command == "poll" or step.only_softcm(r"\S+ event CQ_ERR") != []
    return is_shown_now or bool(sends) and history(steps, "cq .* held") and is_shown_later


def bound_qp_after_removal(steps: list[Step]) -> bool:
    """Removal has ended the binding of the window, which Linux still has."""
    step = steps[-1]
    return (
        step.command == "destroy"
        and (step.linux[0], step.softcm[0]) == ("EBUSY", "ok")
        and history(steps, "unplug")
        and history(steps, f"bind {step.subject} ")
    )


def srq_of_other_domain(steps: list[Step]) -> bool:
    return history(steps, "srq .* pd=") and history(steps[-1:], "send")


REASONS: dict[Callable[[list[Step]], bool], str] = {
    error_woke_solicited_cq: "Soft-RoCE's errors do not wake a CQ that is armed for solicited"
    " completions",
    ran_past_window: "Soft-RoCE lets an access run past the end of a memory window",
    unchecked_attribute: "Soft-RoCE accepts an attribute that cards refuse",
    inline_read: "Soft-RoCE accepts a read or an atomic that is marked inline",
    receive_posted_in_error: "Soft-RoCE does not flush a receive that is posted in the error state",
    completions_kept_after_reset: "Soft-RoCE leaves a QP's completions on its CQs after RESET",
    read_of_other_mtu: "Soft-RoCE completes some reads between two path MTUs",
    number_behind: "Soft-RoCE acknowledges a request whose PSN is behind, without running it",
    fenced_read_retried: "Soft-RoCE never retries a fenced read or atomic",
    local_error_overtook: "Soft-RoCE lets a local error overtake work that waits",
    uc_receive_too_small: "Soft-RoCE fails a UC QP whose receive is too small",
    uc_invalidation: "Soft-RoCE has no local invalidation on UC",
    uc_message_after_broken_one: "Soft-RoCE drops the UC message that follows a broken one",
    retries_for_ever: "Soft-RoCE takes a retry_cnt of 7 to mean for ever",
    reset_while_draining: "Soft-RoCE refuses to reset a QP that is draining",
    drained_after_wrap: "Soft-RoCE never finds an idle send queue drained once it has wrapped",
    reset_with_work: "Soft-RoCE does not wholly forget work that was unfinished at a RESET",
    own_qkey_dropped: "Soft-RoCE drops a datagram whose Q_Key stands for the QP's own",
    bound_qp_after_removal: "Soft-RoCE keeps a window bound to its QP after removal",
    srq_of_other_domain: "Soft-RoCE checks a shared receive against the QP's domain",
    work_posted_while_drained: "Soft-RoCE does not start waiting work on the return to RTS",
    send_refused_before_rts: "Soft-RoCE keeps a send that it refused before RTS",
}


def listed(linux: Sequence, softcm: Sequence, index: int) -> str | None:
    """Names the deliberate difference that explains the answers to step `index`, if one does."""
    steps = steps_of(linux, softcm)[: index + 1]
    if len(steps) <= index:
        return None
    step = steps[-1]
    for applies, reason in REASONS.items():
        if applies(steps):
            return reason
    if step.number("resources") > SOFT_ROCE_READ_LIMIT and (
        (step.linux[0], step.softcm[0]) == ("ok", "EINVAL")
    ):
        return "Soft-RoCE accepts a max_dest_rd_atomic above its limit"
    return None
