"""The gateway's comings and goings, and its errors."""

import shlex
import socket
import subprocess
from pathlib import Path

from programs import Program

from .scene import PORT, Scene, case, peer_line, until
from .transcripts import compare

OWN_FAILURE = 125


def refusal(address: str) -> str:
    command = ["softcm", "run", "--private", "--roce", address, "--", "true"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
    assert done.returncode == OWN_FAILURE, done
    return done.stderr


def talk(scene: Scene, name: str, port: int = PORT, flags: str = "") -> Program:
    """Runs a client on a fabric of its own."""
    wrapper = [*scene.client.wrapper()[:-1], *flags.split(), "--"]
    client = scene.start(f"client-{port}", peer_line(f"{name}-client", scene.server, port), wrapper)
    client.wait()
    return client


def serve(scene: Scene, name: str, wrapper: list[str], port: int = PORT) -> Program:
    server = scene.start(f"server-{port}", peer_line(name, scene.server, port), wrapper)
    server.wait("^listening")
    return server


@case
def errors_name_their_cause(scene: Scene) -> None:
    near = scene.link.near
    for address in (scene.link.far.address, "0.0.0.0", "::", "224.0.0.1"):
        assert "not an address of this host" in refusal(address)
    # A socket that would share the port must not be joined either.
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as other:
        other.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        other.bind((near.address, 4791))
        assert "port 4791 is already in use" in refusal(near.address)
    scene.start("holder", "sh -c 'echo held; exec sleep 60'", near.wrapper()).wait("held")
    assert "port 4791 is already in use" in refusal(near.address)
    near.ip("link set near down", "address add fd19::9/64 dev near")
    assert "still tentative" in refusal("fd19::9")
    near.ip("link set near mtu 351")
    assert "near, has an MTU of 351" in refusal(near.address)


@case
def processes_share_an_address(scene: Scene) -> None:
    """The gateway outlives the run that started it, lends sockets again, and ends with the last."""
    ports = range(PORT, PORT + 4)
    servers = [serve(scene, "operations-server", scene.shared(), port) for port in ports[:3]]
    for port in ports:
        compare("operations-client", talk(scene, "operations", port).output())
        server = servers.pop(0)
        server.wait()
        compare("operations-server", server.output())
        if port == PORT:
            servers.append(serve(scene, "operations-server", scene.shared(), ports[3]))
    assert not scene.server.has_udp_socket() and not scene.client.has_udp_socket()


@case
def nothing_is_opened_without_the_flag(scene: Scene) -> None:
    off_the_network = [
        word for word in scene.shared() if word not in ("--roce", scene.server.address)
    ]
    serve(scene, "idle", off_the_network)
    assert not scene.server.has_udp_socket()
    serve(scene, "idle", scene.shared(), PORT + 1)
    assert talk(scene, "server-dies-early").said("REJECTED id=client status=8")


@case
def local_traffic_stays_off_the_network(scene: Scene) -> None:
    server = serve(scene, "operations-server", scene.shared())
    client = scene.start("client", peer_line("operations-client", scene.server), scene.shared())
    for role, program in (("client", client), ("server", server)):
        program.wait()
        compare(f"operations-{role}", program.output())
    assert scene.server.datagrams() == (0, 0)


@case
def a_server_outlives_its_run(scene: Scene) -> None:
    later = f"until [ -e go ]; do sleep 0.01; done; {peer_line('reject-server', scene.server)}"
    line = f"sh -c {shlex.quote(f'timeout 60 sh -c {shlex.quote(later)} &')}"
    starter = scene.start("server", line, scene.server.wrapper())
    starter.wait()
    Path("go").touch()
    until(lambda: starter.said("^listening"), lambda: "the server did not start")
    compare("reject-client", talk(scene, "reject").output())
    until(lambda: not scene.server.has_udp_socket(), lambda: "the gateway stays")


@case
def a_killed_run_is_spoken_for(scene: Scene) -> None:
    server = serve(scene, "idle", scene.server.wrapper())
    line = peer_line("server-dies-client", scene.server)
    client = scene.start("client", line, scene.client.wrapper())
    server.wait("ESTABLISHED")
    server.process.kill()
    client.wait()
    compare("server-dies-client", client.output())
    until(lambda: not scene.server.has_udp_socket(), lambda: "the gateway stays")
