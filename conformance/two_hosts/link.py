"""Two hosts at the ends of a veth pair: this network namespace, and a new one."""

import contextlib
import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from runner import until

# A program that exits sends its DREQ once, on Linux too, so its peer would wait for ever for one
# that was lost. The rule spares it: it is for QP 1, and has this attribute.
LOSS = """
table inet loss {{
    chain arriving {{
        type filter hook prerouting priority 0;
        udp dport 4791 @th,104,24 1 @th,352,16 0x15 accept
        udp dport 4791 numgen random mod 100 < {percent} counter drop
    }}
}}
"""


@dataclass
class Host:
    pid: int
    interface: str
    address: str
    address6: str
    is_linux: bool = False

    def enter(self) -> list[str]:
        """Goes before a command that is to run on this host."""
        return [] if self.pid == os.getpid() else ["nsenter", f"--net=/proc/{self.pid}/ns/net"]

    def wrapper(self, ipv6: bool = False) -> list[str]:
        """Goes before an RDMA program."""
        address = self.address6 if ipv6 else self.address
        softcm = ["softcm", "run", "--private", "--roce", address, "--"]
        return self.enter() + ([] if self.is_linux else softcm)

    def run(self, *command: str, text: str = "") -> str:
        return subprocess.run(
            [*self.enter(), *command], input=text, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    def ip(self, *commands: str) -> None:
        self.run("ip", "-batch", "-", text="\n".join(commands))

    def table(self, name: str) -> str:
        return Path(f"/proc/{self.pid}/net/{name}").read_text()

    def bytes_crossed(self) -> int:
        """In both directions."""
        fields = self.table("dev").split(f"{self.interface}:")[1].split()
        return int(fields[0]) + int(fields[8])

    def datagrams(self) -> tuple[int, int]:
        """How many this host's UDP sockets have read and sent."""
        version4 = re.findall(r"^Udp: (\d+) \d+ \d+ (\d+)", self.table("snmp"), re.MULTILINE)[0]
        version6 = re.findall(r"Udp6(?:In|Out)Datagrams\s+(\d+)", self.table("snmp6"))
        return int(version4[0]) + int(version6[0]), int(version4[1]) + int(version6[1])

    def await_ipv6(self) -> None:
        """Linux starts IPv6 some time after a link is up, and until then loses neighbour discovery.

        It asks again after a second, which is just too late for rsockets. The link's own address,
        and the group for soliciting ours, show that it has started.
        """
        group = f"ff02::1:ff00:{self.address6.split(':')[-1]}"

        def shown(table: str) -> str:
            return self.run("ip", "-6", table, "show", "dev", self.interface)

        until(
            lambda: "fe80::" in shown("address") and group in shown("maddress").split(),
            lambda: f"IPv6 did not start on {self.interface}",
        )

    def has_udp_socket(self) -> bool:
        return any(len(self.table(name).splitlines()) > 1 for name in ("udp", "udp6"))


@dataclass
class Link:
    near: Host
    far: Host

    @contextlib.contextmanager
    def losing(self, percent: int) -> Iterator[None]:
        """Loses packets one by one, in both directions, and fails if it lost none."""
        hosts = (self.near, self.far)
        for host in hosts:
            host.ip(f"link set {host.interface} gso_max_segs 1")
            host.run("nft", "-f", "-", text=LOSS.format(percent=percent))
        try:
            yield
            rules = "".join(host.run("nft", "list", "table", "inet", "loss") for host in hosts)
            assert re.search(r"counter packets [1-9]", rules), "no packet was lost"
        finally:
            self.near.run("nft", "delete", "table", "inet", "loss")


@contextlib.contextmanager
def link(mtu: int = 1500, near_is_linux: bool = False) -> Iterator[Link]:
    """Soft-RoCE works only in the first namespace, so only the near host can be Linux."""
    # The holder ends when its input does, and so with this process at the latest.
    holder = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout and process.stdout.readline(), "cannot make a network namespace"
        near = Host(os.getpid(), "near", "198.19.0.1", "fd19::1", near_is_linux)
        far = Host(process.pid, "far", "198.19.0.2", "fd19::2")
        near.ip(f"link add near mtu {mtu} type veth peer name far mtu {mtu} netns {far.pid}")
        has_ipv6 = mtu >= 1280
        try:
            if near_is_linux and has_ipv6:
                # Linux's connection manager asks for a neighbour only from the link-local address,
                # which the check for duplicates would hold back for up to two seconds.
                Path("/proc/sys/net/ipv6/conf/near/accept_dad").write_text("0")
            for host in (near, far):
                host.ip(
                    "link set lo up",
                    f"address add {host.address}/24 dev {host.interface}",
                    *[f"address add {host.address6}/64 dev {host.interface} nodad"] * has_ipv6,
                    f"link set {host.interface} up",
                )
            for host in (near, far) * has_ipv6:
                host.await_ipv6()
            if near_is_linux:
                near.run("rdma", "link", "add", "rxe1", "type", "rxe", "netdev", "near")
            yield Link(near, far)
        finally:
            near.ip("link delete near")
