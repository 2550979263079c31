"""Makes a sequence from a seed.

Commands picked at random would seldom get as far as a connection. So a sequence is a few correct
stories (listen, connect, join a group) shuffled together, with steps left out and wrong ones put in.
"""

import random
from collections.abc import Iterator

from sequences.deliberate import avoid_kernel_faults
from sequences.transcript import Sequence

CHANNELS = "ABC"
HOSTS = ["dev", "dev", "dev6", "any", "any6", "foreign", "unscoped6"]
# Each limit on private data, and one byte more.
DATA_LENGTHS = [1, 20, 56, 57, 136, 137, 148, 149, 180, 181, 196, 197]
NEW_REQUEST = "{request}"


class Generator:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.space = self.pick(*["tcp"] * 14, *["udp"] * 3, "ib", "ib-ud", "ipoib")
        self.host = self.pick("dev", "dev", "dev6")
        self.named = 0
        self.ids: list[str] = []

    # Only random() is promised to give the same values in every release of Python.
    def below(self, limit: int) -> int:
        return int(self.random.random() * limit)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, *choices: object) -> str:
        return str(choices[self.below(len(choices))])

    def maybe(self, probability: float, *steps: str) -> list[str]:
        return list(steps) if self.chance(probability) else []

    def create(self, letter: str, space: str = "") -> tuple[str, str]:
        self.named += 1
        name = f"{letter}{self.named}"
        return name, f"create {name} {self.pick(*CHANNELS)} {space or self.space}"

    def address(self) -> str:
        return f"{self.pick(*HOSTS)}:{self.pick(0, 1, 1, 2)}"

    def parameters(self) -> str:
        words = [
            *self.maybe(0.3, f"data={self.pick(*DATA_LENGTHS[:3] * 4, *DATA_LENGTHS)}"),
            *self.maybe(0.4, f"resources={self.below(9)}", f"depth={self.below(9)}"),
            *self.maybe(0.3, f"retry={self.pick(3, 7, 9)}", f"rnr={self.pick(2, 7, 200)}"),
            *self.maybe(0.1, f"flow={self.below(3)}", f"srq={self.below(3)}"),
            *self.maybe(0.1, f"qpn={self.pick(100, 101)}"),
            *self.maybe(0.1, "vendor=77", f"ece={self.below(100)}"),
            *self.maybe(0.05, "qkey=5"),
            *self.maybe(0.02, "valid=0"),
        ]
        return "".join(f" {word}" for word in words)

    def option(self, name: str) -> str:
        flags = [f"{flag} {value}" for flag in ("reuseaddr", "afonly") for value in (0, 1, 1)]
        return f"option {name} {self.pick(*flags, 'tos 32', 'ack-timeout 18', '9 0')}"

    def inspect(self, name: str) -> str:
        return self.pick(
            f"query-route {name}",
            f"query {name} {self.pick('addr', 'addr', 'path', 'gid', 9)}",
            f"qp-attr {name} {self.pick('init', 'rtr', 'rtr', 'rts', 'rts', 6)}",
        )

    def reject(self, name: str) -> str:
        data = self.pick(0, 0, 20, *DATA_LENGTHS[4:8])
        return f"reject {name} data={data} reason={self.pick(0, 0, 0, 28, 35, 8)}"

    def listener(self) -> Iterator[str]:
        name, create = self.create("l")
        yield create
        yield from self.maybe(0.2, self.option(name))
        wildcard = "any" if self.host == "dev" and self.chance(0.7) else "any6"
        yield f"{self.pick('bind', 'bind-ip')} {name} {self.pick(self.host, wildcard)}:1"
        yield f"listen {name} {self.pick(8, 8, 8, 1, 0)}"

    def connection(self) -> Iterator[str]:
        client, create = self.create("c")
        server = NEW_REQUEST
        yield create
        yield from self.maybe(0.15, self.option(client))
        yield from self.maybe(0.15, f"bind {client} {self.host}:{self.pick(0, 3)}")
        source = self.pick("", "", "", f" {self.host}")
        yield f"{self.pick('resolve', 'resolve-ip')} {client} {self.host}:1{source}"
        yield f"route {client}"
        yield from self.maybe(0.5, "drain")
        yield f"connect {client}{self.parameters()}"
        if self.chance(0.1):
            return
        yield "drain"
        yield from self.maybe(0.3, self.inspect(server))
        yield from self.maybe(0.2, f"migrate {server} {self.pick(*CHANNELS)}")
        if self.chance(0.15):
            yield self.pick(self.reject(server), f"destroy {server}", f"destroy {client}")
        yield f"accept {server}{self.parameters()}"
        yield from self.maybe(0.5, "drain")
        yield from self.maybe(0.3, self.inspect(self.pick(client, server)))
        if self.chance(0.2):
            end = self.pick(client, server)
            yield self.pick(self.reject(client), f"notify {server}", f"disconnect {end}")
        yield f"establish {client}"
        for _ in range(self.below(5)):
            end = self.pick(client, server)
            yield self.pick(*[f"disconnect {end}"] * 3, f"destroy {end}", self.inspect(end))

    def membership(self) -> Iterator[str]:
        name, create = self.create("m", "udp")
        group = "group1" if self.host == "dev" else "group2"
        yield create
        yield self.pick(f"bind {name} {self.host}", f"resolve {name} {self.host}:2")
        for _ in range(1 + self.below(2)):
            kind = self.pick("full", "full", "send-only", 7)
            yield self.pick(f"join {name} {group} {kind}", f"join-ip {name} {group}")
            yield from self.maybe(0.5, "drain")
            yield self.pick(*[f"leave {name} {group}"] * 3, f"migrate {name} B", f"destroy {name}")

    def rival(self) -> Iterator[str]:
        name, create = self.create("p")
        yield create
        for _ in range(self.below(3)):
            yield self.option(name)
        yield f"bind {name} {self.address()}"
        yield from self.maybe(0.5, f"listen {name}")

    def stray(self) -> str:
        """Any command on any id, whatever its state."""
        name = self.pick(*self.ids) if self.ids else "nobody"
        source = self.pick("", "", f" {self.address()}")
        return self.pick(
            f"{self.pick('bind', 'bind-ip')} {name} {self.address()}",
            f"listen {name} {self.pick(1, 8)}",
            f"resolve {name} {self.pick('dev', 'dev6')}:{self.pick(1, 2)}{source}",
            f"route {name} {self.pick(2000, 2000, 0)}",
            f"connect {name}{self.parameters()}",
            f"accept {name}{self.parameters()}",
            f"establish {name}",
            self.reject(name),
            f"disconnect {name}",
            f"notify {name} {self.pick('established', 'established', 'migrated', 1)}",
            f"destroy {name}",
            f"{self.pick('join', 'leave')} {name} {self.pick('group1', 'group2')}",
            self.option(name),
            *[f"migrate {name} {self.pick(*CHANNELS)}"] * 2,
            *[self.inspect(name)] * 3,
            *[f"get {self.pick(*CHANNELS)}"] * 3,
            self.pick(f"close {self.pick(*CHANNELS)}", "drain"),
        )

    def forget_destroyed(self, step: str) -> str:
        """Most strays should land on ids that still exist."""
        name = step.removeprefix("destroy ")
        if name in self.ids and self.chance(0.8):
            self.ids.remove(name)
        return step

    def steps(self) -> Iterator[str]:
        noise = float(self.pick(0.05, 0.15, 0.3, 0.45))
        stories = [self.connection() for _ in range(1 + self.below(3))]
        stories += [self.rival() for _ in range(int(self.pick(0, 0, 0, 1, 2)))]
        stories += [self.membership() for _ in range(self.chance(0.15))]
        stories.insert(0, self.listener())
        # The player calls the n-th request that is read rN. This guesses which story's that is.
        requests: dict[Iterator[str], str] = {}
        listening_first = self.chance(0.9)
        while stories:
            while self.chance(noise):
                yield self.forget_destroyed(self.stray())
            story = stories[0 if listening_first else self.below(len(stories))]
            step = next(story, "")
            if not step:
                stories.remove(story)
                listening_first = False
            elif step.startswith("create"):
                self.ids.append(step.split()[1])
                yield step
            elif not self.chance(noise / 10):
                if step.startswith("connect"):
                    requests[story] = f"r{len(requests) + 1}"
                    self.ids.append(requests[story])
                yield self.forget_destroyed(step.replace(NEW_REQUEST, requests.get(story, "r1")))
        yield from self.maybe(0.03, "wait 1400")  # past the longest timewait that an option gives
        yield "drain"


def generate(seed: int) -> Sequence:
    return Sequence(f"seed-{seed}", avoid_kernel_faults(tuple(Generator(seed).steps())))
