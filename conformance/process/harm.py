"""Cases in which a correct program must work as it does on Linux."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from shutil import which

import runner
from runner import Case
from stage import SECONDS, Words, build, copied, expect, guest, need, softcm

# The cases of guest/ that need nothing but `softcm run`.
PLAIN = ("words-*", "unmapped-*", "handler-*", "cancel-*", "fork-*", "poll-*", "file-limit-*")
ALSO_CHECKED = ("handler-calls-*", "cancel-in-post", "fork-*", "file-limit-*")

OWN_FAILURE = 125
NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
SMALL_SHM = (
    *("unshare", "--mount", "sh", "-c"),
    'mount -t tmpfs -o size=64m,mode=1777 none /dev/shm && HAS_OWN_SHM=1 exec "$@"',
    "sh",
)
# ThreadSanitizer's runtime does not start under the address randomisation of recent kernels.
FIXED_ADDRESSES = ("setarch", "--addr-no-randomize")

# In a new network namespace only the gateway has a socket. It is outside the process group, so it
# must not be left stopped.
WITH_GATEWAY = r"""
ip neighbour add 198.18.0.2 lladdr 02:00:00:00:00:02 dev net0
GATEWAY=$(ss --udp --all --processes | sed -n '2s/.*pid=\([0-9]*\).*/\1/p')
export GATEWAY
trap 'kill -CONT "$GATEWAY"' EXIT
"$@"
"""

FAULTHANDLER = """
import ctypes, faulthandler, resource, subprocess
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
faulthandler.enable()
verbs = ctypes.CDLL("libibverbs.so.1")
verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
verbs.ibv_open_device.restype = verbs.ibv_alloc_pd.restype = ctypes.POINTER(ctypes.c_char)
context = verbs.ibv_open_device(ctypes.c_void_p(verbs.ibv_get_device_list(None)[0]))
region = ctypes.create_string_buffer(8)
assert verbs.ibv_reg_mr(verbs.ibv_alloc_pd(context), region, ctypes.c_size_t(8), 0)
subprocess.run(["true"])
ctypes.string_at(0)
"""


def works(case: str, *options: str, outside: Words = ()) -> None:
    expect(softcm([guest(), case], *options, outside=outside), 0)


def keeps_faulthandler() -> None:
    done = softcm(["sh", "-c", '"$@"; echo status $?', "sh", sys.executable, "-c", FAULTHANDLER])
    expect(done, 0, r"Fatal Python error: Segmentation fault[\s\S]*status 139")


def file_limit(limit: str) -> Words:
    # The runner's output is a file, which the limit would apply to.
    return [*runner.shell('"$@" 2>&1 | cat'), "prlimit", f"--fsize={limit}"]


def explains_hard_file_limit() -> None:
    expect(softcm(["true"], outside=file_limit("0")), OWN_FAILURE, "ulimit -f")


def outlasts_stopped_gateway() -> None:
    own_network = [runner.CONFORMANCE / "in-netns"]
    need("a network namespace", own_network)
    command = runner.shell(WITH_GATEWAY, guest(), "stall-behind-gateway")
    expect(softcm(command, "--roce=198.18.0.1", outside=own_network), 0)


def locks_as_user(case: str, *options: str) -> None:
    limited = ("prlimit", f"--memlock={8 << 20}", *NOBODY)
    need("root, to become another user", limited)
    binary = copied(Path(which("softcm") or "softcm"), "softcm")
    command: Words = [*limited, binary, "run", "--private", *options, "--"]
    expect(runner.run([*command, copied(guest(), "guest"), case], SECONDS, cwd=binary.parent), 0)


def locks_with_small_shm(case: str, *options: str) -> None:
    need("root, to mount /dev/shm", SMALL_SHM)
    works(case, *options, outside=SMALL_SHM)


def in_real_time(case: str, *outside: str) -> None:
    need("the right to real-time scheduling", ["chrt", "--fifo", "50"])
    need("processors 0 and 1", ["taskset", "--cpu-list", "1", "taskset", "--cpu-list", "0"])
    works(case, outside=outside)


def sanitized(case: str, *options: str) -> runner.Finished:
    need("the right to turn off address randomisation", FIXED_ADDRESSES)
    return softcm([*FIXED_ADDRESSES, guest("-fsanitize=thread"), case], *options)


def has_no_race(case: str, *options: str) -> None:
    expect(sanitized(case, *options), 0, never="ThreadSanitizer")


def reports_own_race() -> None:
    expect(sanitized("race-of-its-own"), 66, "Location is global 'unguarded_count'")


def binds_deeply(by_runpath: bool = False) -> None:
    sources = "hosts/deep_library.c guest/ends.c"
    library = build("libdeep.so", sources, "-shared", "-fPIC")
    flags = [f"-Wl,--enable-new-dtags,-rpath,{library.parent}"] * by_runpath
    host = build("deep_host", "hosts/deep_host.c", *flags, libraries=())
    name = library.name if by_runpath else library
    expect(softcm([host, name], outside=()), 0)


def cases() -> Iterator[Case]:
    for name in runner.check([guest(), "--list"]).split():
        if runner.matches(name, PLAIN):
            yield Case(name, partial(works, name))
        if runner.matches(name, ALSO_CHECKED):
            yield Case(f"{name}-checked", partial(works, name, "--check"))
    yield Case("handler-of-python-survives-subprocess", keeps_faulthandler)
    yield Case("stall-in-registration", partial(works, "stall-in-registration"))
    yield Case("stall-behind-supervisor", partial(works, "stall-behind-supervisor", "--check"))
    yield Case("stall-behind-gateway", outlasts_stopped_gateway)
    for label, limit in ("soft-zero", "0:"), ("mebibyte", str(1 << 20)):
        name, limited = f"file-limit-{label}-outside", partial(works, outside=file_limit(limit))
        yield Case(name, partial(limited, "traffic"))
        yield Case(f"{name}-checked", partial(limited, "traffic", "--check"))
    yield Case("file-limit-hard-zero-is-explained", explains_hard_file_limit)
    for name in "lock-before-first-call", "lock-after-first-call":
        yield Case(f"{name}-as-user", partial(locks_as_user, name))
        yield Case(f"{name}-as-user-checked", partial(locks_as_user, name, "--check"))
        yield Case(f"{name}-small-shm", partial(locks_with_small_shm, name))
        yield Case(f"{name}-small-shm-checked", partial(locks_with_small_shm, name, "--check"))
    for name in "real-time-before-first-call", "real-time-after-first-call":
        yield Case(name, partial(in_real_time, name))
        yield Case(f"{name}-taskset", partial(in_real_time, name, "taskset", "--cpu-list", "1"))
    started = ("taskset", "--cpu-list", "1", "chrt", "--fifo", "1")
    yield Case("real-time-chrt", partial(in_real_time, "real-time-after-first-call", *started))
    for name in "race-free-threads", "race-free-fork", "traffic":
        label = name.removeprefix("race-free-")
        yield Case(f"sanitizer-{label}", partial(has_no_race, name))
        yield Case(f"sanitizer-{label}-checked", partial(has_no_race, name, "--check"))
    yield Case("sanitizer-reports-own-race", reports_own_race)
    yield Case("deepbind-by-path", binds_deeply)
    yield Case("deepbind-by-runpath", partial(binds_deeply, by_runpath=True))
