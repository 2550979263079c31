"""Runs one case of `client_cases`: its server, then its client, checking what each prints."""

import os
import random
import re
import shlex
import socket
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from client_cases import Case, Race
from runner import Failed, Passed

ADDR = os.environ.get("RDMA_ADDR", "127.0.0.1")
ADDR6 = os.environ.get("RDMA_ADDR6", "::1")
TIMEOUT = float(os.environ.get("CLIENTS_TIMEOUT", "60"))
MOST_TRIES = 10


class Program:
    """A running command line. Leading NAME=VALUE words go to its environment."""

    def __init__(self, role: str, line: str, deadline: float, wrapper: Sequence[str] = ()) -> None:
        self.role, self.line, self.deadline = role, line.strip(), deadline
        words, env = shlex.split(line), dict(os.environ)
        while "=" in words[0]:
            key, env[key] = words.pop(0).split("=", 1)
        self.log = Path(f"{role}.log")
        with self.log.open("wb") as log:
            command = [*wrapper, "stdbuf", "-oL", *words]
            self.process = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def said(self, pattern: str | None) -> bool:
        return bool(pattern and re.search(pattern, self.output(), re.MULTILINE))

    def ended(self) -> bool:
        return self.process.poll() is not None

    def wait(self, *patterns: str) -> None:
        """Waits until it exits or, given patterns, has printed them all."""
        while not self.ended() and not (patterns and all(map(self.said, patterns))):
            if time.monotonic() > self.deadline:
                goal = f"print {patterns}" if patterns else "exit"
                raise Failed(f"the {self.role} did not {goal} in {TIMEOUT:g} s")
            time.sleep(0.05)

    def check(self, says: Sequence[str], never: str | None) -> None:
        if self.process.returncode:
            raise Failed(f"the {self.role} exited with status {self.process.returncode}")
        if self.said(never):
            raise Failed(f"the {self.role} printed /{never}/")
        for pattern in says:
            if not self.said(pattern):
                raise Failed(f"the {self.role} did not print /{pattern}/")

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(3)
        except subprocess.TimeoutExpired:
            self.process.kill()


def find_device() -> dict[str, str]:
    """The port and GID that hold RDMA_ADDR, or else the first GID there is."""
    info = subprocess.run(
        ["ibv_devinfo", "-v"], capture_output=True, text=True, timeout=TIMEOUT, check=False
    )
    found: list[tuple[bool, dict[str, str]]] = []
    place: dict[str, str] = {}
    for line in info.stdout.splitlines():
        if match := re.match(r"hca_id:\s+(\S+)", line):
            place["dev"] = match[1]
        elif match := re.match(r"\s+port:\s+(\d+)", line):
            place["ibport"] = match[1]
        elif match := re.match(r"\s+GID\[ *(\d+)\]:\s+([^,\s]+)", line):
            found.append((match[2] not in (ADDR, f"::ffff:{ADDR}"), dict(place, gid=match[1])))
    if not found:
        raise Failed(f"ibv_devinfo -v shows no GID: {info.stderr.strip()}")
    return min(found, key=lambda entry: entry[0])[1]


def free_port() -> int:
    """Many programs use the number for TCP too. It is kept below the ephemeral range."""
    while True:
        port = random.randrange(20000, 30000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
                return port
            except OSError:
                pass


def play(
    case: Case,
    running: dict[str, Program],
    places: dict[str, str] | None = None,
    wrappers: dict[str, list[str]] | None = None,
) -> Passed:
    """`places` replaces addresses in the command lines, and `wrappers` has one for each role."""
    lost: list[str] = []
    while True:
        try:
            passed = play_once(case, running, places or {}, wrappers or {})
            return Passed(passed.note, [*lost, *passed.retries])
        except Failed as failure:
            race = case.race
            if not race or len(lost) + 1 == MOST_TRIES or not has_lost(race, failure, running):
                if not lost:
                    raise
                earlier = [f"tried again: {reason}" for reason in lost]
                raise Failed("\n".join([str(failure), *earlier])) from failure
            lost.append(f"{race.reason}, which can happen on Linux too")
        for program in running.values():
            program.stop()
        running.clear()


def has_lost(race: Race, failure: Failed, running: dict[str, Program]) -> bool:
    return bool(re.fullmatch(race.failure, str(failure))) and any(
        str(failure).startswith(f"the {role} ") and program.said(race.shown_by)
        for role, program in running.items()
    )


def play_once(
    case: Case, running: dict[str, Program], places: dict[str, str], wrappers: dict[str, list[str]]
) -> Passed:
    values = {"addr": ADDR, "addr6": ADDR6, "port": str(free_port()), **places}
    if "{dev}" in case.client and "dev" not in values:
        values.update(find_device())
    if case.copies:
        Path("sent").write_bytes(random.randbytes(3000001))
    deadline = time.monotonic() + TIMEOUT

    def start(role: str, line: str) -> Program:
        if time.monotonic() > deadline:
            raise Failed(f"the client got nowhere with the server in {TIMEOUT:g} s")
        wrapper = wrappers.get(role, [])
        running[role] = Program(role, line.format(**values), deadline, wrapper)
        return running[role]

    early_starts, retries = 0, []
    server = start("server", case.server) if case.server else None
    if server and case.ready:
        server.wait(case.ready)
    for turn in range(case.clients):
        while True:
            if server and server.ended():
                raise Failed(f"the server exited early with status {server.process.returncode}")
            time.sleep(0.2)
            client = start("client", case.client)
            client.wait()
            if turn > 0 or not client.said(case.refused):
                break
            early_starts += 1
        client.check(case.says, case.never)
    while server and case.lossy:
        time.sleep(1)
        if server.ended():
            break
        retries.append("the server had not received every datagram")
        client = start("client", case.client)
        client.wait()
        client.check(case.says, case.never)

    if server:
        if not case.stays_up:
            server.wait()
        elif case.server_says:
            server.wait(*case.server_says)
        if case.stays_up and server.ended():
            raise Failed(f"the server exited with status {server.process.returncode}")
        server.check(case.server_says, case.never)
    if case.copies and Path("sent").read_bytes() != Path("received").read_bytes():
        raise Failed("the copy differs")
    note = f"the client was refused {early_starts} times before the server listened"
    return Passed(note if early_starts else "", retries)
