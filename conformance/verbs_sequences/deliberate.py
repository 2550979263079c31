"""Where softcm's verbs differ from Linux's on purpose. docs/differences.md explains each.

A rewrite turns one side's answer into the other's, and the comparison goes on. After a difference
that `listed` names, the two are in different states, so the comparison ends there.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from sequences.transcript import Sequence

FLUSH_ACCESS = 0x300
SOFT_ROCE_READ_LIMIT = 128
OWN_QKEY = 0x80000000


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

    def key(self, name: str) -> str | None:
        found = re.search(rf" {name}=(\S+)", self.text)
        return found[1] if found else None

    def number(self, name: str) -> int:
        return int(self.key(name) or "0", 0)

    def only_softcm(self, pattern: str) -> list[re.Match[str]]:
        matches = (re.fullmatch(pattern, part) for part in self.softcm if part not in self.linux)
        return [match for match in matches if match]

    def statuses(self, queue: str, linux: str, softcm: str) -> list[str]:
        """The requests, such as `a send 3`, that completed with these two statuses."""
        requests = (match[1] for match in self.only_softcm(rf"(\S+ {queue} \d+) {softcm}"))
        return [request for request in requests if f"{request} {linux}" in self.linux]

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


def right_to_flush(steps: list[Step]) -> None:
    step = steps[-1]
    for part in step.linux if step.command == "query" else []:
        if found := re.fullmatch(r"(\S+ access=)(\d+)", part):
            step.correct_linux(part, f"{found[1]}{int(found[2]) & ~FLUSH_ACCESS}")


def events_of_hardware(steps: list[Step]) -> None:
    """Each is allowed only in the state of the QP in which hardware raises it."""
    step = steps[-1]
    for found in step.only_softcm(r"(\S+) event (QP_ACCESS_ERR|QP_REQ_ERR|QP_LAST_WQE_REACHED)"):
        if f"{found[1]} is ERR" in step.linux:
            step.softcm.remove(found[0])
    for found in step.only_softcm(r"(\S+) event COMM_EST"):
        if "RTR" in (state_before(steps[:-1], found[1]), state_before(steps, found[1])):
            step.softcm.remove(found[0])


def bad_local_key(steps: list[Step]) -> None:
    step = steps[-1]
    for request in step.statuses("send", "WR_FLUSH_ERR", "LOC_PROT_ERR"):
        qp = request.split()[0]
        if any(s.subject == qp and re.search(" (bad-lkey|mr=|at=)", s.text) for s in steps):
            step.correct_linux(f"{request} WR_FLUSH_ERR", f"{request} LOC_PROT_ERR")


def invalidation_flag(steps: list[Step]) -> None:
    step = steps[-1]
    if any(s.command == "send-inv" for s in steps):
        for found in step.only_softcm(r"(\S+ recv \d+ RECV length=\d+) invalidated"):
            if found[1] in step.linux:
                step.correct_linux(found[1], found[0])


def removal(steps: list[Step]) -> None:
    """Linux leaves the device's objects as they are until every process has closed it."""
    step = steps[-1]
    if step.command == "unplug":
        events = "DEVICE_FATAL|QP_LAST_WQE_REACHED"
        effects = rf"is UNKNOWN|(send|recv) \d+ WR_FLUSH_ERR|wakes|event ({events})"
        for found in step.only_softcm(rf"\S+ ({effects})"):
            step.softcm.remove(found[0])


REWRITES: tuple[Callable[[list[Step]], None], ...] = (
    right_to_flush,
    events_of_hardware,
    bad_local_key,
    invalidation_flag,
    removal,
)


def receive_too_small(steps: list[Step]) -> None:
    """Looks at the whole sequence, since a held CQ can show either end's completion later."""
    receives = [(s, r) for s in steps for r in s.statuses("recv", "LOC_QP_OP_ERR", "LOC_LEN_ERR")]
    sends = [(s, r) for s in steps for r in s.statuses("send", "REM_OP_ERR", "REM_INV_REQ_ERR")]
    for step, request in receives:
        step.correct_linux(f"{request} LOC_QP_OP_ERR", f"{request} LOC_LEN_ERR")
    for step, request in sends[: len(receives)]:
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
    return (
        [part for part in step.softcm if part not in (found[0] for found in woken)] == step.linux
        and all(armed.get(found[1], "").endswith(" solicited") for found in woken)
        and any(part.endswith("ERR") for part in step.linux)
    )


def wrote_past_window(steps: list[Step]) -> bool:
    step = steps[-1]
    binds = [s.text.split() for s in steps if s.command == "bind"]
    sizes = [int(words[3], 0) for words in binds if words[2] == step.key("to")]
    return (
        step.command.startswith("write")
        and sizes != []
        and step.number("offset") + int(step.text.split()[2], 0) > sizes[-1]
        and any(" bytes " in part for part in step.linux)
        and not any(" bytes " in part for part in step.softcm)
    )


def listed(linux: Sequence, softcm: Sequence, index: int) -> str | None:
    """Names the deliberate difference that explains the answers to step `index`, if one does."""
    steps = steps_of(linux, softcm)[: index + 1]
    if len(steps) <= index:
        return None
    step = steps[-1]
    if error_woke_solicited_cq(steps):
        return "Soft-RoCE's errors do not wake a CQ that is armed for solicited completions"
    if wrote_past_window(steps):
        return "Soft-RoCE lets a write run past the end of a memory window"
    if step.number("resources") > SOFT_ROCE_READ_LIMIT and (
        (step.linux[0], step.softcm[0]) == ("ok", "EINVAL")
    ):
        return "Soft-RoCE accepts a max_dest_rd_atomic above its limit"
    if (
        step.command.startswith("send")
        and step.number("qkey") == OWN_QKEY
        and all(part in step.softcm for part in step.linux)
    ):
        return "Soft-RoCE drops a datagram whose Q_Key stands for the QP's own"
    return None
