"""Cases in which softcm must name a crash or a hang, or must not."""

import json
import os
import re
import shlex
import signal
import sys
from collections.abc import Iterator
from functools import partial

import runner
from runner import Case
from stage import OWN_PIDS, SECONDS, Words, build, copied, expect, need, softcm, subject

FINDING_STATUS = 70
SIGNALS = {
    **dict.fromkeys(("plain", "logged", "blocked", "ignored", "fault-in-handler"), signal.SIGSEGV),
    **dict.fromkeys(("overflow", "null-call", "smashed-stack"), signal.SIGSEGV),
    "abort-in-handler": signal.SIGABRT,
    "sent": signal.SIGFPE,
    "truncated-file": signal.SIGBUS,
}
# Commands that hide a crash. Each gets the program as its arguments, and exits with status 0.
PYTHON = (sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])")
SHELL = ("sh", "-c", '"$@"; echo status $?', "sh")
BACKGROUND = ("sh", "-c", '"$@" & wait', "sh")
NAMED = r"crash: subject.* died of "


def checked(command: Words) -> runner.Finished:
    return softcm(command, "--check", MISBEHAVE="1", SUBJECT=subject())


def sweep(command: Words, *options: str) -> runner.Finished:
    words: Words = ["softcm", "sweep", "--out", runner.scratch() / "sweep", *options, "--"]
    return runner.run([*words, *command], SECONDS)


def dies_and_is_named(case: str) -> None:
    command: Words = [*SHELL, subject(), case]
    status = f"^status {128 + SIGNALS[case]}$"
    expect(softcm(command, MISBEHAVE="1"), 0, status)
    done = checked(command)
    expect(done, 0, status)
    expect(done, 0, NAMED + SIGNALS[case].name, never=r"crash: [\s\S]*crash: ")


def is_named(case: str, *parent: str) -> None:
    expect(checked([*parent, subject(), case]), 0, NAMED + "SIGSEGV")


def is_named_by_kernel(case: str) -> None:
    """For a crash that runs no handler, and that no parent hears of through softcm."""
    if [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]] < [6, 15]:
        raise runner.Skipped("softcm misses this crash before Linux 6.15")
    is_named(case)


def is_named_in_namespace(case: str) -> None:
    need("a pid namespace", OWN_PIDS)
    is_named(case, *SHELL, *OWN_PIDS)


def keeps_exit_status() -> None:
    done = checked([subject(), "logged"])
    assert done.status in (-signal.SIGSEGV, 128 + signal.SIGSEGV), done
    expect(done, done.status, NAMED + "SIGSEGV")


def tells_like_processes_apart() -> None:
    script = 'MISBEHAVE=1 "$0" logged & "$0" plain; wait'
    done = softcm(["sh", "-c", script, subject()], "--check")
    expect(done, 0, r"crash: .*SIGSEGV\n.*subject logged$", never="subject plain")


def sweep_finds_crash(case: str) -> None:
    expect(sweep([*SHELL, subject(), case]), 1, "^crashed: ")


def sweep_finds_hang_behind_findings() -> None:
    expect(sweep([subject(), "stuck-behind-findings"]), 1, "^hung: ")


def sweep_is_patient(case: str) -> None:
    expect(sweep([subject(), case], "--timeout=60"), 0, never="^hung: ")


def command_for(case: str, name: str, in_namespace: bool) -> Words:
    if in_namespace:
        need("a pid namespace", OWN_PIDS)
    return [*(OWN_PIDS if in_namespace else ()), copied(subject(), name), case]


def checker_is_patient(case: str, name: str = "subject", in_namespace: bool = False) -> None:
    expect(checked(command_for(case, name, in_namespace)), 0, never="finding")


def checker_finds_hang(case: str, name: str = "subject", in_namespace: bool = False) -> None:
    done = checked(command_for(case, name, in_namespace))
    expect(done, FINDING_STATUS, f"finding: event-cannot-come in {name}")


def tells_namespaces_apart() -> None:
    need("a pid namespace", [*OWN_PIDS, *OWN_PIDS])
    command = [*OWN_PIDS, str(subject()), "holds-event"]
    trace = runner.scratch() / "trace.jsonl"
    done = softcm(command, "--check=strict", f"--trace={trace}", MEANWHILE=shlex.join(command))
    expect(done, 0, never="finding")
    records = map(json.loads, trace.read_text().splitlines())
    pids = {record["pid"] for record in records if record.get("type") == "process"}
    assert len(pids) == 2, pids


def rule_finds_retitled() -> None:
    rule = "--fault=fail=EMFILE:rdma_create_event_channel in retitled"
    expect(softcm([build("retitled", "hosts/retitled.c")], rule), 0, "no channel")


def listing_names_retitled() -> None:
    expect(softcm([build("retitled", "hosts/retitled.c")]), 0, "retitled", never="xxx")


def cases() -> Iterator[Case]:
    for name in SIGNALS:
        yield Case(f"crash-{name}", partial(dies_and_is_named, name))
    yield Case("crash-unreaped", partial(is_named, "unreaped"))
    for name in "unreaped-blocked", "under-system":
        yield Case(f"crash-{name}", partial(is_named_by_kernel, name))
    yield Case("crash-under-python", partial(is_named, "blocked", *PYTHON))
    yield Case("crash-in-background", partial(is_named, "overflow", *BACKGROUND))
    for name in "plain", "blocked":
        yield Case(f"crash-{name}-in-namespace", partial(is_named_in_namespace, name))
    yield Case("crash-of-the-command", keeps_exit_status)
    yield Case("crash-of-one-of-two", tells_like_processes_apart)
    for name in "logged", "overflow":
        yield Case(f"crash-{name}-in-sweep", partial(sweep_finds_crash, name))

    for name in runner.check([subject(), "--list"]).split():
        if name.startswith("timed-by-") and name != "timed-by-worker":
            yield Case(f"{name}-in-sweep", partial(sweep_is_patient, name))
        elif name.startswith("stuck-with-"):
            yield Case(name, partial(checker_finds_hang, name))
    yield Case("timed-by-setitimer", partial(checker_is_patient, "timed-by-setitimer"))
    for name, judge in ("timed-by-worker", checker_is_patient), ("stuck", checker_finds_hang):
        yield Case(f"{name}-named-softcm", partial(judge, name, "softcm_test"))
        yield Case(f"{name}-in-namespace", partial(judge, name, in_namespace=True))
    yield Case("same-pid-in-two-namespaces", tells_namespaces_apart)
    yield Case("stuck-behind-findings", sweep_finds_hang_behind_findings)
    yield Case("title-in-rule", rule_finds_retitled)
    yield Case("title-in-listing", listing_names_retitled)
