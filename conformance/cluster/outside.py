"""The cases that look at a whole run from outside its cluster."""

import contextlib
import functools
import json
import os
import re
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import runner
from stage import Stage

PATIENCE_SECONDS = 30
PRELUDE = '. "$STAGE/common.bash"\n'


def inside(script: str, *flags: str, verb: str = "run") -> list[str]:
    return ["softcm", verb, *flags, "--", "bash", "-c", PRELUDE + script]


until = functools.partial(runner.until, seconds=PATIENCE_SECONDS)


def leftovers(fabric: str) -> list[str]:
    """The cluster's folder, and each process that names it in its command or its environment."""

    def processes() -> Iterator[str]:
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                line = (folder / "cmdline").read_bytes()
                if fabric.encode() in line + (folder / "environ").read_bytes():
                    yield repr(line)

    return [fabric] * Path(fabric).exists() + list(processes())


STRAYS = """
on a sh -c 'setsid sleep 600 &'
on b rping -s &
await listens b 7174
softcm host pause b
sleep 600 &
echo "$SOFTCM_FABRIC" >draft && mv draft fabric
"""


def nothing_is_left(stage: Stage) -> None:
    folder = stage.work_folder()
    done = stage.run(inside(STRAYS + "exit 9", "--hosts", "a,b"), folder)
    assert done.status == 9, done
    assert leftovers((folder / "fabric").read_text().strip()) == []


def nothing_is_left_of_a_run_that_is_killed(stage: Stage) -> None:
    folder = stage.work_folder()
    command = [*stage.as_user, *inside(STRAYS + "wait", "--hosts", "a,b")]
    with subprocess.Popen(command, cwd=folder, env=stage.environment(folder)) as run:
        try:
            until((folder / "fabric").exists, lambda: "the cluster did not start")
            fabric = (folder / "fabric").read_text().strip()
            assert leftovers(fabric)
        finally:
            run.kill()
    until(lambda: not leftovers(fabric), lambda: str(leftovers(fabric)))


def forbidden_namespaces_are_explained(stage: Stage) -> None:
    forbid = "echo 0 >/proc/sys/user/max_user_namespaces; exec setpriv --bounding-set=-all \"$@\""
    forbidden = ["unshare", "--map-root-user", "sh", "-c", forbid, "sh", "softcm"]
    refusal = stage.run([*forbidden, "run", "--hosts", "a", "--", "true"])
    assert refusal.status == 125 and "apparmor_restrict" in refusal.output, refusal
    report = stage.run([*forbidden, "doctor"]).checked()
    assert re.search(r"^warning +clusters +--hosts needs user namespaces", report, re.MULTILINE), report
    stage.run([*forbidden, "run", "--private", "--", "ibv_devinfo"]).checked()


def failures_are_explained(stage: Stage) -> None:
    for rule, cause in {
        "partition=a,b": r"b has been parted from a since \d\.\d+ s into the run",
        "partition=b,a,one-way,rail=0": "parted from a on rail 0 since .*what b sends is lost",
        "host-pause=b": "b has been paused since",
        "host-kill=b": "b has been without power since",
        "shape=loss=100%": "The path from a to b has been harmed by 'shape=a,loss=100%' since",
    }.items():
        # c has a QP with the same number as b's.
        script = "for h in b c; do on $h load serve & await listens $h 7471; done\n"
        script += "on a load rounds 1 c; softcm mark now; fails on a load rounds 1 b"
        flags = ["--hosts", "a,b,c", "--check", "--fault", f"{rule}:write@1 host a after now"]
        output = stage.run(inside(script, *flags)).checked()
        assert re.search(r"error-completion in load \(pid \d+ on a\)", output), output
        assert re.search(cause, output), output


def one_ladder_has_both_ends(stage: Stage) -> None:
    folder = stage.work_folder()
    rule = "partition=a,b,20ms:send@2 host a"
    flags = ["--hosts", "a,b", "--trace", "trace", "--fault", rule]
    stage.run(inside("pings a b b", *flags), folder).checked()
    ladder = stage.run(["softcm", "trace", "show", "trace"], folder).checked()
    connection = ladder.split("Connection 1")[1].split("\nProcess ")[0]
    assert "Connection 2" not in ladder and connection.count("- REQ -") == 1, ladder
    for text in (" on a) id", " on b) id", "end of partition=a,b,20ms"):
        assert text in connection, ladder


def ls_shows_every_host(stage: Stage) -> None:
    script = "for h in a b; do on $h rping -s & await listens $h 7174; done; on b softcm ls --json"
    listing = json.loads(stage.run(inside(script, "--hosts", "a,b")).checked())
    assert [process["host"] for process in listing["processes"]] == ["a", "b"], listing


def a_failed_run_tells_its_seed(stage: Stage) -> None:
    for script, is_told in (("softcm net shape a --loss 1%; exit 1", True), ("exit 1", False)):
        output = stage.run(inside(script, "--hosts", "a,b", "--seed", "41")).checked(1)
        assert ("use --seed 41" in output) == is_told, output


ONE_INTERFACE_EACH = """
ip link set lo up
unshare --net sleep 600 &
far=$!
is_apart() { test "$(readlink /proc/$far/ns/net)" != "$(readlink /proc/self/ns/net)"; }
await is_apart
there() { nsenter --net=/proc/$far/ns/net "$@"; }
for n in 1 2; do
    ip link add near$n type veth peer name far$n netns $far
    ip address add 198.19.$n.1/24 dev near$n
    there ip address add 198.19.$n.2/24 dev far$n
    ip link set near$n up
    there ip link set far$n up
done
there softcm device add far --interface far1
there softcm run -- rping -s -P &
await eval 'there softcm ls | grep -q LISTEN'
softcm run --private -- bash -ec '
    softcm device add one --interface near1 && softcm device add two --interface near2
    rping -c -a 198.19.1.2 -C 3 -V
    # Nothing answers on an interface that has no device.
    timeout 1 rping -c -a 198.19.2.2 -C 3 || test $? = 124
    ip link set near2 down
    cat /sys/class/infiniband/{one,two}/ports/1/state
    ibv_devinfo -d one | grep active_mtu'
there softcm device remove far
"""


def a_device_belongs_to_an_interface_outside_a_cluster(stage: Stage) -> None:
    command = ["unshare", "--map-root-user", "--net", "bash", "-c", PRELUDE + ONE_INTERFACE_EACH]
    output = stage.run(command).checked()
    assert re.search(r"4: ACTIVE\n1: DOWN\n\s*active_mtu:\s*1024", output), output


def sixty_four_hosts(stage: Stage) -> None:
    hosts = ",".join(f"h{number}" for number in range(64))
    stage.run(inside("pings h0 h63 h63; pings h62 h1 h1", "--hosts", hosts, "--rails", "2")).checked()


def a_sweep_fails_hosts(stage: Stage) -> str:
    flags = ["--hosts", "a,b", "--only", "host-kill", "--only", "partition", "--only", "host-pause"]
    flags += ["--skip", "DISCONNECTED", "--jobs", "2", "--out", "out", "--must-pass", "200ms"]
    script = "on b load serve & await listens b 7471; on a load rounds 3 b || s=$?\n"
    script += "softcm host kill b; exit ${s:-0}"
    table = stage.run(inside(script, *flags, "--time-scale", "1", verb="sweep")).checked()
    assert re.search(r"^failed cleanly +[1-9]", table, re.MULTILINE), table
    return "\n".join(re.findall(r"^[a-z ]+ \d+$", table, re.MULTILINE))


def upheavals(stage: Stage, count: int) -> str:
    
    seed, folder = os.environ.get("SEED", "1"), stage.work_folder()
    script = f'echo "$SOFTCM_FABRIC" >fabric; python3 "$STAGE/upheavals.py" {count} {seed}'
    flags = ["--hosts", "a,b,c", "--rails", "2", "--seed", seed]
    output = stage.run(inside(script, *flags), folder, seconds=3600).checked()
    if left := leftovers((folder / "fabric").read_text().strip()):
        raise runner.Failed(f"left over: {left}")
    return output


QUICK: list[Callable[[Stage], str | None]] = [
    nothing_is_left,
    nothing_is_left_of_a_run_that_is_killed,
    forbidden_namespaces_are_explained,
    failures_are_explained,
    one_ladder_has_both_ends,
    ls_shows_every_host,
    a_failed_run_tells_its_seed,
    a_device_belongs_to_an_interface_outside_a_cluster,
]
SLOW: list[Callable[[Stage], str | None]] = [sixty_four_hosts, a_sweep_fails_hosts]
