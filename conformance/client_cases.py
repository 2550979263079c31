"""The command lines of the real programs that `clients` runs, and what each must print."""

import select
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Race:
    """A race in a program's own code, which it can lose on Linux too."""

    reason: str
    failure: str
    """A pattern for the whole message with which the case fails."""
    shown_by: str = "^"
    """A pattern for the output of the program that failed."""


@dataclass(frozen=True)
class Case:
    """
    server, client   command lines; {addr} {addr6} {port} {dev} {ibport} {gid} are filled in
    says             patterns that the client must print
    server_says      patterns that the server must print
    never            a pattern that neither may print, for programs that exit 0 after an error
    refused          what the client prints when nobody listens yet; it is then started again
    ready            what the server prints shortly before it listens; the client waits for it
    stays_up         the server never exits: it must outlive its clients, and is then stopped
    clients          how many clients run, one after the other
    lossy            datagrams may be lost: the client runs again until the server has had enough
    copies           the case must copy the random file `sent` to `received`
    race             after this race is lost, the case is played again
    """

    name: str
    server: str | None
    client: str
    says: Sequence[str]
    server_says: Sequence[str] = ()
    never: str | None = None
    refused: str | None = None
    ready: str | None = None
    stays_up: bool = False
    clients: int = 1
    lossy: bool = False
    copies: bool = False
    race: Race | None = None

    def __post_init__(self) -> None:
        assert self.name not in CASES, self.name
        CASES[self.name] = self


CASES: dict[str, Case] = {}
NONZERO = r"(?=[\d.,]*[1-9])[\d.,]+"


HUNG_UP_EARLY = Race(
    "the server hung up before the client had read the last data",
    f"the client exited with status {select.POLLHUP}",
)
CHANNEL_CLOSED = Race(
    "rping closed its channel before its event thread was back in rdma_get_cm_event",
    "the (client|server) exited with status 255",
    r"DISCONNECT EVENT\.\.\.\n(?s:.*)rdma_get_cm_event: Bad file descriptor$",
)
EVENT_DISCARDED = Race(
    "rping destroyed its id between its event thread's poll and rdma_get_cm_event",
    "the client did not exit in .*",
    r"^ping data: rdma-ping-9: .*\n\Z",
)


def program_contains(name: str, text: bytes) -> bool:
    """Tells the versions of a program apart."""
    program = shutil.which(name)
    return program is not None and text in Path(program).read_bytes()


def cmtime_case() -> None:
    """cmtime moves no data, and can exit 0 even when every connection is rejected."""
    if program_contains("cmtime", b"controller_address"):  # as in rdma-core 65
        # Both sides make up QP numbers, which must differ when they share a device.
        command = "cmtime -C {addr} -b {addr} -p {port} -c 200"
        says = [rf"^cm connect +{NONZERO}", rf"^disconnect +{NONZERO}", "no QPs$"]
        server, client = f"{command} -L -q 200000", f"{command} -q 100000"
        Case("cm-cmtime", server, client, says, never="error|fail", ready="Running as OOB root")
        return
    Case(
        "cm-cmtime",
        "cmtime -p {port} -c 200",
        "cmtime -s {addr} -p {port} -c 200",
        says=[rf"^connect +: +{NONZERO}", rf"^disconnect +: +{NONZERO}"],
        never="error|fail",
        refused="RDMA_CM_EVENT_REJECTED, error: 8",
        stays_up=True,
    )


def cm_cases() -> None:
    joins_event_thread = program_contains("rping", b"signal CM thread")  # as in rdma-core 65

    def rping(
        name: str,
        options: str = "",
        addr: str = "{addr}",
        listen: str = "",
        server: str = "",
        client: str = "",
        clients: int = 1,
    ) -> None:
        common = f"-p {{port}} -C 10 -v -V {options}"
        Case(
            f"cm-rping{name}",
            f"rping -s -a {listen or addr} {common} {server}",
            f"rping -c -a {addr} {common} {client}",
            says=[r"^ping data: rdma-ping-9: "],
            server_says=[rf"(server ping data: rdma-ping-9: (?s:.*)){{{clients}}}"],
            never="data mismatch",
            refused="RDMA_CM_EVENT_REJECTED, error 8",
            clients=clients,
            stays_up=clients > 1,
            race=EVENT_DISCARDED if joins_event_thread else CHANNEL_CLOSED,
        )

    rping("")
    rping("-large", "-S 65000")
    rping("-own-qp", "-q")
    rping("-persistent", server="-P", clients=3)
    rping("-wildcard", listen="0.0.0.0")
    rping("-source", client="-I {addr}")
    rping("-ipv6", addr="{addr6}")
    rping("-ipv6-wildcard", addr="{addr6}", listen="::")
    rping("-dual-stack", listen="::")

    def ucmatose(name: str, options: str = "", says: Sequence[str] = ()) -> None:
        says = ["^data transfers complete", "^return status 0$", *says]
        Case(
            f"cm-ucmatose{name}",
            f"ucmatose -p {{port}} {options}",
            f"ucmatose -s {{addr}} -p {{port}} {options}",
            says,
            [*says, "^disconnected"],
            ready="starting server",
            refused="RDMA_CM_EVENT_REJECTED, error: 8",
        )

    ucmatose("")
    ucmatose("-migrate", "-m -c 4", says=["^migrating to new event channel"])
    ucmatose("-100", "-c 100")
    ucmatose("-options", "-t 32 -a 16 -C 50 -S 8192")

    cmtime_case()

    for x in ("", "x"):
        Case(
            f"cm-rdma_{x}server",
            f"rdma_{x}server -p {{port}}",
            f"rdma_{x}client -s {{addr}} -p {{port}}",
            ["client: end 0$"],
            ["server: end 0$"],
            refused="rdma_connect: Connection refused",
        )

    done = ["^receiving data transfers", "^data transfers complete", "^return status 0$"]
    for name, options in (("", ""), ("-many", "-c 8 -C 20 -S 1000")):  # always on port 7174
        Case(
            f"cm-udaddy{name}",
            f"udaddy {options}",
            f"udaddy -s {{addr}} {options}",
            done,
            done,
            ready="starting server",
            refused="RDMA_CM_EVENT_UNREACHABLE, error: 1$",
        )

    # The sender destroys its QP without waiting for completions, so the last sends are lost.
    mckey = "mckey -m 239.1.2.3 -b {addr}"
    for name, options in (("", ""), ("-send-only", "-o")):
        Case(
            f"cm-mckey{name}",
            f"{mckey} -C 10",
            f"{mckey} -C 200 -s {options}",
            ["^mckey: joined dgid", *done[1:]],
            done,
            ready="joined dgid",
            lossy=True,
        )


def rsocket_cases() -> None:
    def stream(
        program: str,
        name: str,
        options: str,
        size: int = 4096,
        row: str = "4k +10 +5 +400k",
        addr: str = "{addr}",
        server: str = "",
    ) -> None:
        common = f"-p {{port}} -S {size} -C 10 -I 5 -T verify {options}"
        says = [rf"^custom +{row} "]
        Case(
            f"rsocket-{program}{name}",
            f"{program} {common} {server}",
            f"{program} -s {addr} {common}",
            says,
            says,
            never="verification failed",
            ready="^name +bytes",
            race=HUNG_UP_EARLY if "async" in options else None,
            refused="Connection refused|^rpoll: ",
        )  # rpoll's errno is stale

    stream("rstream", "", "")
    stream("rstream", "-blocking", "-T blocking")
    stream("rstream", "-async", "-T async")
    stream("rstream", "-resolve", "-T resolve")
    stream("rstream", "-large", "-T blocking", size=262144, row="256k +10 +5 +25m")
    stream("rstream", "-ipv6", "-T blocking", addr="{addr6}", server="-b {addr6}")
    stream("riostream", "", "")
    stream("riostream", "-blocking", "-T blocking")

    Case(
        "rsocket-rcopy",
        "rcopy -p {port}",
        "rcopy sent {addr}:received -p {port}",
        says=["^3000001 bytes in"],
        server_says=[r"3000001 bytes\.\.\.closing\.\.\.done"],
        refused="Connection refused",
        stays_up=True,
        copies=True,
    )


def verbs_cases() -> None:
    Case("verbs-devices", None, "ibv_devices", [r"^ +\S+\s+(?!0{16})[0-9a-f]{16}$"])
    Case(
        "verbs-devinfo",
        None,
        "ibv_devinfo -v -d {dev}",
        [r"state:\s+PORT_ACTIVE", r"GID\[ *\d+\]:", rf"max_qp:\s+{NONZERO}"],
        never="Failed",
    )

    def pingpong(kind: str, name: str = "", options: str = "", size: int = 4096) -> None:
        command = (
            f"ibv_{kind}_pingpong -d {{dev}} -i {{ibport}} -g {{gid}} -p {{port}} "
            f"-n 100 -s {size} -c {options}"
        )
        says = [rf"^{size * 200} bytes in", "^100 iters in"]
        Case(
            f"verbs-{kind}{name}",
            command,
            command + " {addr}",
            says,
            says,
            never="invalid data",
            refused="Couldn't connect to",
        )

    for kind, size in (("rc", 4096), ("uc", 4096), ("ud", 512), ("srq", 4096)):
        pingpong(kind, size=size)
        pingpong(kind, "-events", "-e", size)
    pingpong("rc", "-new-send", "-N")
    pingpong("rc", "-new-send-events", "-N -e")
    pingpong("rc", "-large", size=262144)


def perftest_cases() -> None:
    def perftest(
        test: str, name: str = "", options: str = "-R", size: int = 0, iterations: int = 100
    ) -> None:
        atomic = test.startswith("atomic")
        size = 8 if atomic else size or (8 if test.endswith("lat") else 65536)
        command = f"ib_{test} -F -p {{port}} -n 100 {'' if atomic else f'-s {size}'} {options}"
        # The figures are not checked: on a busy machine clock calibration fails, and they read 0.
        says = [rf"^ {size} +{iterations} +\S"]
        passive = test in ("read_lat", "atomic_lat")  # these servers print no results
        Case(
            f"perftest-{test.replace('_', '-')}{name}",
            command,
            command + " {addr}",
            says,
            [] if passive else says,
            ready="Waiting for client",
            refused="Unexpected CM event bl blka 8|Couldn't connect to",
        )

    for operation in ("send", "write", "read", "atomic"):
        perftest(f"{operation}_lat")
        perftest(f"{operation}_bw")
    perftest("atomic_bw", "-cmp-swap", "-R -A CMP_AND_SWAP")
    perftest("read_lat", "-events", "-R -e")
    perftest("send_lat", "-inline", "-R -I 64")
    perftest("send_lat", "-ud", "-R -c UD")
    perftest("send_bw", "-srq", "-R --use-srq")
    perftest("write_bw", "-4-qps", "-R -q 4", iterations=400)
    perftest("write_bw", "-both-ways", "-R -b")
    perftest("write_bw", "-post-list", "-R -l 10 -Q 10", size=4096)
    no_cm = "-d {dev} -i {ibport} -x {gid}"
    perftest("write_bw", "-no-cm", no_cm)
    perftest("write_lat", "-no-cm-uc", f"{no_cm} -c UC")


def app_cases() -> None:
    def qperf(name: str, tests: str, figure: str) -> None:
        Case(
            f"app-qperf-{name}",
            "qperf -lp {port}",
            f"qperf {{addr}} -lp {{port}} -cm1 -t 1 -to 20 {tests}",
            says=[rf"^{test}:\n +{figure} += +{NONZERO}" for test in tests.split()],
            never="fail|mismatch",
            refused="failed to connect",
            stays_up=True,
        )

    qperf("lat", "rc_lat rc_rdma_read_lat rc_rdma_write_lat rc_rdma_write_poll_lat", "latency")
    qperf("bw", "rc_bw rc_bi_bw rc_rdma_read_bw rc_rdma_write_bw", "bw")
    qperf("atomics", "ver_rc_compare_swap ver_rc_fetch_add", "msg_rate")

    # fio allows no RNR retries, so the server is made deep enough to post every receive at once.
    fio = "fio --name=rdma --ioengine=rdma --port={port} --bs=64k --size=1m"
    for verb in ("write", "read", "send"):
        Case(
            f"app-fio-{verb}",
            f"{fio} --rw=read --iodepth=16",
            f"{fio} --rw=write --iodepth=4 --hostname={{addr}} --verb={verb}",
            says=["err= 0", "WRITE: .* io=1024KiB"],
            server_says=["READ: .* io=1024KiB"] if verb == "send" else [],
            ready="Starting 1 process",
            refused="RDMA_CM_EVENT_REJECTED",
        )

    def libfabric(
        name: str, options: str, size: int = 1024, row: str = "1k +20 +=20 +40k", env: str = ""
    ) -> None:
        command = f"{env} fi_pingpong {options} -I 20 -S {size} -c"
        Case(
            f"app-libfabric-{name}",
            command + " -B {port}",
            command + " -P {port} {addr}",
            [f"^{row} "],
            [f"^{row} "],
            refused="failed to connect: Connection refused",
        )

    libfabric("msg", "-p verbs -e msg")
    libfabric("dgram", "-p verbs -e dgram", size=512, row="512 +20 +=20 +20k")
    few_peers = "FI_UNIVERSE_SIZE=16"  # by default rxm asks for a CQ above Soft-RoCE's max_cqe
    libfabric("rdm", "-p 'verbs;ofi_rxm' -e rdm", env=few_peers)
    libfabric("rdm-large", "-p 'verbs;ofi_rxm' -e rdm", 262144, "256k +20 +=20 +10m", few_peers)

    # Only the verbs transports are allowed, so UCX cannot fall back on TCP or shared memory.
    # Its UD transport times out on Soft-RoCE unless the check of the destination GID is off.
    ucx_device = "UCX_NET_DEVICES={dev}:{ibport} UCX_UD_VERBS_ETH_DGID_CHECK=n"
    verbs_only = f"UCX_TLS=rc_verbs,ud_verbs {ucx_device}"

    def ucx(name: str, options: str, env: str = "") -> None:
        Case(
            f"app-ucx-{name}",
            f"{env} ucx_perftest -p {{port}}",
            f"{env} ucx_perftest {{addr}} -p {{port}} -n 100 -w 5 {options}",
            says=[r"^Final: +100 "],
            never="UCX +ERROR",
            refused="Connection refused",
            ready="Waiting for connection",
        )

    rc_verbs = "-x rc_verbs -d {dev}:{ibport}"
    ucx("am-lat", f"-t am_lat {rc_verbs}")
    ucx("put-bw", f"-t put_bw -D zcopy -s 65536 {rc_verbs}")
    ucx("get", f"-t get -D zcopy -s 4096 {rc_verbs}")
    ucx("fadd", f"-t fadd {rc_verbs}")
    ucx("tag-bw", "-t tag_bw -s 65536", env=verbs_only)

    # UCX connecting through rdma_cm. With rc_verbs it aborts on disconnect under Soft-RoCE.
    io_demo = (
        f"UCX_TLS=ud_verbs {ucx_device} UCX_SOCKADDR_TLS_PRIORITY=rdmacm "
        "io_demo -p {port} -q -d 64:65536"
    )
    Case(
        "app-ucx-rdmacm",
        io_demo,
        f"{io_demo} -o read,write -i 100 -c 1 {{addr}}",
        says=[rf"read {NONZERO} MBs", rf"write {NONZERO} MBs", "exit with status 'OK'"],
        never="ERROR",
        ready="started listener",
        stays_up=True,
    )

    def openmpi(name: str, options: str, env: str = "") -> None:
        Case(
            f"app-openmpi-{name}",
            None,
            f"{env} mpirun --allow-run-as-root --oversubscribe -np 2 --mca regx naive {options} "
            "NPopenmpi -i -n 3 -l 1024 -u 131072 -p 0",
            says=[r"^ *\d+: +9830\d bytes .*Integrity check passed"],
            never="check failed",
        )

    openmpi(
        "ofi",
        "--mca pml cm --mca mtl ofi --mca btl self --mca mtl_ofi_provider_include 'verbs;ofi_rxm'",
        few_peers,
    )
    openmpi(
        "ucx",
        "--mca pml ucx --mca btl self --mca opal_common_ucx_tls any "
        "--mca opal_common_ucx_devices any",
        verbs_only,
    )


def driven_cases() -> None:
    """Programs that need more than a command line. The scripts in apps/ drive them."""
    apps = Path(__file__).resolve().with_name("apps")
    installed = apps.parent.parent / "target/apps"  # by `setup apps`

    def quoted(*paths: Path) -> str:
        return shlex.join(map(str, paths))

    migration = quoted(apps / "qemu-migration")
    for name, option in (("migration", ""), ("migration-pinned", "--pin-all")):
        command = f"{migration} {option} {{addr}}:{{port}}"
        Case(f"app-qemu-{name}", None, command, says=["^the guest's memory arrived intact$"])

    target, initiator = "iqn.2026-01.test:target", "iqn.2026-01.test:initiator"
    tgt = quoted(apps / "iser-target", installed / "tgt/usr/sbin")
    url = f"iscsi://{{addr}}:3260/{target}/1?iser"
    for name, command, says in (
        ("capacity", "iscsi-readcapacity16", "^Total size:33554432$"),
        # This test writes blocks, has the target combine them with others, and reads them back.
        ("data", "iscsi-test-cu --dataloss -t SCSI.OrWrite.Verify", r"tests +1 +1 +1 +0"),
    ):
        Case(
            f"app-iser-{name}",
            f"{tgt} {{port}} {target} {initiator}",
            # libiscsi reads a list from memory that it has not initialised. This makes that zero.
            f"MALLOC_PERTURB_=255 {command} -i {initiator} {url}",
            says=[says],
            never="FAILED|SKIPPED",
            ready="^the target is ready$",
            stays_up=True,
        )

    mooncake = quoted(installed / "mooncake/bin/python", apps / "mooncake-transfer")
    Case(
        "app-mooncake",
        f"{mooncake} target {{addr}}",
        f"{mooncake} initiator {{addr}}",
        says=["installTransport, type=rdma", "^the data went over RDMA$"],
        server_says=["installTransport, type=rdma"],
        ready="^the target is ready$",
        stays_up=True,
    )


for group in (cm_cases, rsocket_cases, verbs_cases, perftest_cases, app_cases, driven_cases):
    group()
