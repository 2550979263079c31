"""Makes a sequence from a seed: two QPs are connected, and then given legal and illegal work.

Mistakes are rare enough for most sequences to do real work first. docs/verbs-sequences.md says what
is left out because Linux would not answer it in one way.
"""

import random
from collections.abc import Callable
from typing import TypeVar

from sequences.transcript import Sequence

T = TypeVar("T")

LENGTHS = (0, 1, 8, 60, 64, 255, 256, 257, 1000, 1024, 1025, 3000, 4096, 4097, 9000)
# Soft-RoCE rounds a queue up to one less than a power of two, and any device may round.
SMALL_QUEUES = (1, 3, 7)
RIGHTS = ("l", "lw", "lr", "r", "la", "lwr", "lwra", "lb", "b", "0")
OPERATIONS = {
    "rc": ("send", "send", "send-imm", "write", "write", "write-imm", "read", "add", "swap"),
    "uc": ("send", "send", "send-imm", "write", "write-imm"),
    "ud": ("send", "send", "send-imm"),
}
ATOMICS = ("add", "swap")
HEADER = 40


class Writer:
    """Writes one sequence. `a` is in the first process, and its peer in either."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.steps: list[str] = []
        self.type = self.pick("rc", "rc", "rc", "uc", "ud")
        self.qps = ["a", self.pick("b", "B")]
        self.through_cm = self.type == "rc" and self.chance(0.25)
        self.receive_queue = {qp: qp for qp in self.qps}
        self.cqs: list[str] = []
        self.held: list[str] = []
        self.made: list[str] = []

    def pick(self, *choices: T) -> T:
        return self.random.choice(choices)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def maybe(self, probability: float, *choices: str) -> str:
        return self.pick(*choices) if self.chance(probability) else ""

    def add(self, *words: object) -> None:
        self.steps.append(" ".join(" ".join(map(str, words)).split()))

    def make(self, kind: str, beside: str, *words: object) -> str:
        """Makes an object in the process of the QP `beside`, and returns its name."""
        name = f"{kind}{len(self.made) + 1}"
        name = name.upper() if beside[0].isupper() else name
        self.made.append(name)
        self.add(kind, name, *words)
        return name

    def other_domain(self, qp: str, probability: float) -> str:
        return f"pd={self.make('pd', qp)}" if self.chance(probability) else ""

    def both_ends(self) -> list[str]:
        return self.random.sample(self.qps, 2)

    # ---- Set-up

    def create_qp(self, qp: str) -> None:
        words = [self.maybe(0.1, "signal-all")]
        if self.chance(0.15):
            srq = self.make(
                "srq",
                qp,
                f"size={self.pick(*SMALL_QUEUES, 15)}",
                self.maybe(0.15, "limit=1", "sges=1"),
                self.other_domain(qp, 0.05),
            )
            self.receive_queue[qp] = srq
            words.append(f"srq={srq}")
        if self.chance(0.15):
            # A small CQ is held, or whether it overran would depend on when the player polled it.
            small = f"size={self.pick(*SMALL_QUEUES)} held" if self.chance(0.6) else ""
            cq = self.make("cq", qp, small)
            self.cqs.append(cq)
            self.held += [cq] if small else []
            words.append(self.pick(f"send-cq={cq}", f"recv-cq={cq}", f"send-cq={cq} recv-cq={cq}"))
        if self.chance(0.15):
            words.append(f"{self.pick('sends', 'recvs')}={self.pick(*SMALL_QUEUES)}")
        kind = self.pick("rc", "uc") if self.chance(0.01) else self.type
        self.add("qp", qp, kind, *words, self.maybe(0.05, "sges=1 inline=16", "sges=2 inline=32"))

    def retries(self) -> str:
        """On Soft-RoCE an RNR wait races the acknowledgement timer, so only one of them is used."""
        return self.maybe(0.3, "rnr=7 timeout=0", "rnr=1 timeout=0", "timeout=0", "retry=3")

    def mismatch(self) -> str:
        if self.type == "ud":
            return self.maybe(0.06, "qkey=8", "qkey=0", "sq-psn=16777215")
        choices = ["mtu=1", "mtu=5", "rq-psn=99", "rq-psn=101", "host=dev6", "from=dev6"]
        choices += ["from=unset", "access=0", "access=w", "access=r", "access=wr"]
        if self.type == "rc":
            choices += ["depth=0", "depth=1", "depth=3"]
            choices += ["resources=0", "resources=1", "resources=200"]
        return self.maybe(0.1, *choices)

    def connect_by_hand(self) -> None:
        shared = self.maybe(0.3, "mtu=1", "mtu=5", "host=dev6", "rq-psn=16777214 sq-psn=16777214")
        for qp, peer in (self.qps, self.qps[::-1]):
            if self.chance(0.1):
                self.connect_in_stages(qp, peer)
                continue
            words = f"{shared} {self.mismatch()} {self.retries()}".split()
            by_key = {word.partition("=")[0]: word for word in words}
            self.add("ready", qp, qp if self.chance(0.02) else peer, *by_key.values())

    def connect_in_stages(self, qp: str, peer: str) -> None:
        rnr_8 = "rnr=8 timeout=0"  # See `retries`.
        stages = (
            (f"init {qp}", ("pkey=1", "port=2", "port=0", "without=port", "mtu=3", "qkey=7")),
            (f"rtr {qp} {peer}", ("mtu=0", "mtu=6", "global=0", "without=rq-psn", "rnr-timer=32")),
            (f"rts {qp}", ("without=sq-psn", "timeout=32", "retry=8", rnr_8, "depth=255")),
        )
        for stage, mistakes in stages[: self.pick(1, 2, 3, 3, 3)]:
            if self.chance(0.2):
                self.pick(self.receive, self.transfer, self.query)()
            if self.chance(0.15):
                self.add(stage, self.pick(*mistakes))
            self.add(stage)

    def connect_through_cm(self) -> None:
        client, server = self.both_ends()
        limits = ("depth=0", "resources=0", "depth=1 resources=1", "depth=8", "resources=8")
        self.add("listen", server)
        self.add("connect", client, server, self.maybe(0.25, *limits))
        if self.chance(0.2):
            self.receive()
        self.add("accept", server, self.maybe(0.25, *limits))

    # ---- Work

    def receive(self, qp: str = "", length: int = 9000, count: int = 0) -> None:
        qp = qp or self.pick(*self.qps)
        length += HEADER if self.type == "ud" else 0
        if length and self.chance(0.04):
            length = self.pick(length - 1, length // 2, 0)
        count = count or self.pick(1, 2, 4, 8)
        queue = self.receive_queue[qp] if self.chance(0.99) else qp
        self.add("recv", queue, length, self.local_memory(qp), f"count={count}" * (count > 1))

    def local_memory(self, qp: str) -> str:
        if self.chance(0.03):
            return self.pick("bad-lkey", "at=19990", "sges=0", "sges=5")
        if self.chance(0.04):
            return f"mr={self.region(qp)}"
        return self.maybe(0.25, "sges=2", "sges=4", "at=10001")

    def region(self, qp: str) -> str:
        rights = f"access={self.pick(*RIGHTS)}" if self.chance(0.5) else ""
        name = self.make("mr", qp, rights, self.maybe(0.2, "size=1024"), self.other_domain(qp, 0.1))
        if self.chance(0.1):
            self.add("destroy", name)
        return name

    def remote_memory(self, peer: str) -> str:
        if self.chance(0.04):
            return self.pick("bad-rkey", "offset=19996", "offset=20000", "offset=3")
        return f"to={self.region(peer)}" if self.chance(0.12) else self.maybe(0.3, "offset=64")

    def destination(self, qp: str) -> str:
        if self.chance(0.1):
            host = self.maybe(0.6, "host=dev6")
            return f"ah={self.make('ah', qp, host, self.other_domain(qp, 0.1))}"
        return self.maybe(0.08, "qkey=8", "qkey=0x80000000", f"to={qp}")

    def transfer(self) -> None:
        qp, peer = self.both_ends()
        operation = self.pick(*OPERATIONS["rc" if self.chance(0.02) else self.type])
        length = 8 if operation in ATOMICS and self.chance(0.95) else self.pick(*LENGTHS)
        count = self.pick(2, 3, 4, 8) if self.chance(0.15) else 1
        if operation.startswith(("send", "write-imm")) and self.chance(0.9):
            self.receive(peer, self.pick(length, 9000), count)
        carries_data = operation.startswith(("send", "write"))
        where = ""
        if self.type == "ud":
            where = self.destination(qp)
        elif not operation.startswith("send"):
            where = self.remote_memory(peer)
        self.add(
            operation,
            qp,
            length,
            self.local_memory(qp),
            where,
            self.maybe(0.3, "unsignaled", "solicited", "fence", "miss" * (operation == "swap")),
            self.maybe(0.2 if length <= 64 else 0.01, "inline") * carries_data,
            f"count={count}" * (count > 1),
        )

    def use_window(self) -> None:
        qp, owner = self.both_ends()
        window = self.make("mw", owner, self.pick(1, 2), self.other_domain(owner, 0.04))
        for _ in range(self.pick(1, 1, 2)):
            over = f"mr={self.region(owner)}" if self.chance(0.15) else ""
            rights = self.maybe(0.3, "access=w", "access=r", "access=0")
            place = self.pick("at=64", "at=64", "", "at=19000")
            self.add("bind", owner, window, self.pick(2048, 2048, 64, 0), place, over, rights)
            for _ in range(self.pick(1, 2)):
                operation = self.pick("write", "read", "add") if self.type == "rc" else "write"
                length = 8 if operation == "add" else self.pick(8, 64, 64, 2048)
                self.add(operation, qp, length, f"to={window}", self.maybe(0.1, "offset=8"))
            if self.chance(0.3):
                self.add("invalidate", owner, window)
            elif self.chance(0.3):
                self.receive(owner, 8, 1)
                self.add("send-inv", qp, 8, f"to={window}")
        if self.chance(0.3):
            self.add("destroy", window)
        self.add("write", qp, 8, f"to={window}")

    # ---- Other steps

    def query(self) -> None:
        self.add("query", self.pick(*self.qps, *self.receive_queue.values()))

    def arm(self) -> None:
        self.add("arm", self.pick(*self.qps, *self.cqs), self.maybe(0.4, "solicited"))

    def adjust_queue(self) -> None:
        srqs = [queue for qp, queue in self.receive_queue.items() if queue != qp]
        steps = [f"limit {srq} {self.pick(0, 1, 2, 16)}" for srq in srqs]
        steps += [f"resize {queue} {self.pick(*SMALL_QUEUES, 15)}" for queue in srqs + self.held]
        steps += [f"poll {cq}" for cq in self.held]
        if steps:
            self.add(self.pick(*steps))

    def change_state(self) -> None:
        qp, peer = self.both_ends()
        state = self.pick("SQD", "SQD notify=1", "ERR", "RESET", "RTS", "INIT", "RTR", "SQE")
        self.add("modify", qp, state)
        for _ in range(self.pick(0, 1, 2)):
            self.transfer()
        if state.startswith("SQD"):
            self.add("modify", qp, "RTS")
        elif state in ("ERR", "RESET") and not self.through_cm:
            for one, other in ((qp, peer), (peer, qp)):
                self.add("modify", one, "RESET")
                self.add("ready", one, other)

    def change_attribute(self) -> None:
        attribute = self.pick("access=0", "access=wr", "rnr-timer=2", "qkey=8", "mtu=2", "retry=3")
        self.add("modify", self.pick(*self.qps), self.maybe(0.8, "RTS"), attribute)

    def end_something(self) -> None:
        steps = [f"destroy {name}" for name in self.qps + self.made]
        steps += [f"disconnect {qp}" for qp in self.qps] * 2 * self.through_cm
        steps += ["kill"] * 2 * (self.qps[1].isupper() and not self.through_cm)
        self.add(self.pick(*steps))

    def write(self) -> None:
        for qp in self.qps:
            self.create_qp(qp)
        (self.connect_through_cm if self.through_cm else self.connect_by_hand)()
        weights: dict[Callable[[], None], float] = {
            self.transfer: 20,
            self.receive: 1,
            self.use_window: 0 if self.type == "ud" else 1.5,
            self.query: 1,
            self.arm: 2,
            self.adjust_queue: 4,
            self.change_state: 1,
            self.change_attribute: 0.7,
            self.end_something: 1,
        }
        count = self.random.randint(3, 10)
        for action in self.random.choices(list(weights), list(weights.values()), k=count):
            action()
        for cq in self.held:
            self.add("poll", cq)
        if self.chance(0.01):
            # Linux removes ids in turn, so a peer may or may not hear of the first one's end.
            for qp in self.qps * self.through_cm:
                self.add("disconnect", qp)
            self.add("unplug")
            for name in self.qps + self.made[::-1]:
                self.add("destroy", name)


def generate(seed: int) -> Sequence:
    writer = Writer(seed)
    writer.write()
    return Sequence(f"seed-{seed}", tuple(writer.steps))
