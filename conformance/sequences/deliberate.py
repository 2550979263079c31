"""Where softcm differs from Linux on purpose. docs/differences.md explains each."""

from dataclasses import replace
from itertools import groupby

from sequences.transcript import Sequence


def with_timers_sorted(answer: str) -> str:
    """Timers that end in the same tick of the kernel's clock fire in no promised order."""
    runs = groupby(answer.split("; "), lambda event: "TIMEWAIT_EXIT" in event)
    return "; ".join(event for timed, run in runs for event in (sorted(run) if timed else run))


def comparable(linux: Sequence, softcm: Sequence) -> tuple[Sequence, Sequence]:
    """Takes out the differences after which the comparison can go on."""
    return (
        replace(linux, answers=tuple(with_timers_sorted(a) for a in linux.answers)),
        replace(softcm, answers=tuple(map(with_timers_sorted, softcm.answers))),
    )


def avoid_kernel_faults(steps: tuple[str, ...]) -> tuple[str, ...]:
    """Empties the channels before a listener that may have a request queued is migrated.

    Linux leaves such a request's id on the old channel, and what follows is not worth comparing.
    """
    safe: list[str] = []
    listeners, unread = set(), False
    for step in steps:
        command, name, *_ = *step.split(), ""
        if command == "listen":
            listeners.add(name)
        elif command == "migrate" and name in listeners and unread:
            safe.append("drain")
        safe.append(step)
        unread = command == "connect" or (unread and "drain" not in safe[-2:])
    return tuple(safe)


def may_have_sent_reject(step: str, answer: str) -> bool:
    """An accept that fails also rejects."""
    succeeded = answer.startswith("ok")
    return step.startswith("reject" if succeeded else ("accept", "establish"))


def answer_word(sequence: Sequence, index: int) -> str:
    return "".join(sequence.answers[index : index + 1]).partition(" ")[0]


def failed_to_bind_before(linux: Sequence, index: int) -> bool:
    """Whether step `index` binds an id that an earlier step failed to bind."""

    def bound_id(step: str) -> list[str]:
        return step.split()[1:2] if step.startswith(("bind", "resolve")) else []

    return any(
        bound_id(step) == bound_id(linux.steps[index]) != [] and answer_word(linux, at) != "ok"
        for at, step in enumerate(linux.steps[:index])
    )


def sent_after_migrating(linux: Sequence, index: int) -> bool:
    """Whether a step up to `index` may have ended a connection that was told to change paths."""
    return any(
        step.endswith(" migrated")
        and answer_word(linux, at) == "ok"
        and any(
            s.startswith(("disconnect", "destroy", "close")) for s in linux.steps[at : index + 1]
        )
        for at, step in enumerate(linux.steps[:index])
    )


def listed(linux: Sequence, softcm: Sequence, index: int) -> str | None:
    """Names the deliberate difference that explains the answers to step `index`, if one does."""
    if linux.answers[index:] == ("too slow",):
        return "the guest was too slow to stay ahead of the protocol's timers"
    if (
        linux.answers[index:] == ("blocked",)
        and linux.steps[index].startswith(("destroy", "close"))
        and softcm.answers[index].startswith("ok")
        and any(map(may_have_sent_reject, linux.steps[:index], linux.answers))
    ):
        return "Linux blocks in destroy after rejecting while its own REQ or REP is unanswered"
    if (
        answer_word(linux, index) in ("ENODEV", "EINVAL")
        and answer_word(softcm, index) == "EADDRNOTAVAIL"
        and failed_to_bind_before(linux, index)
    ):
        return "Linux ties an id to the interface of a bind that failed"
    if sent_after_migrating(linux, index):
        return "Linux loses messages after migrating to an alternate path that was never set"
    return None
