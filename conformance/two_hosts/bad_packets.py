"""What softcm does with packets that no sound peer sends."""

import contextlib
import random
import struct

from programs import Program

from . import by_hand
from .by_hand import Peer, base_header, letter
from .scene import PORT, Scene, case, peer_line, until

ACKED, OUT_OF_SEQUENCE, ACCESS_ERROR = 0x1F, 0x60, 0x62
INTACT = r"zeros, BUFFER_SIZE\): yes\n.*zeros, BUFFER_SIZE\): yes"


def peer_of(scene: Scene) -> contextlib.closing[Peer]:
    return contextlib.closing(Peer(scene.client.address, scene.server.address))


def serve(scene: Scene, name: str, port: int = PORT) -> Program:
    server = scene.start(f"{name}-{port}", peer_line(name, scene.server, port), scene.shared())
    server.wait("^listening")
    return server


def expect_counters(scene: Scene, **wanted: int) -> None:
    def found() -> dict[str, int]:
        counters = scene.listing()["roce"][scene.server.address]
        return {name: n for name, n in counters.items() if n and name not in ("sent", "received")}

    until(lambda: found() == wanted, lambda: f"the counters are {found()}, not {wanted}")


@case
def bad_packets_are_counted(scene: Scene) -> None:
    server = serve(scene, "guarded")
    with peer_of(scene) as peer:
        connection = peer.connect(PORT)
        first, second = connection.psn, connection.psn + 1 & 0xFFFFFF
        # The first number goes to the process's socket, and the second to the gateway's.
        for qp in (connection.qp, 1):
            send = base_header(by_hand.SEND_ONLY, qp, first)
            peer.send_raw(send[:9])
            peer.send(send + bytes(5000))
            peer.send(base_header(by_hand.WRITE_ONLY, qp, first))
            peer.send(base_header(0x15, qp, first))
            peer.send(base_header(by_hand.SEND_ONLY, qp, first, flags=1))
            peer.send(base_header(by_hand.SEND_ONLY, qp, first, pkey=0x8001))
            peer.send_raw(peer.sealed(send + b"good").replace(b"good", b"evil"))
        peer.send_raw(b"")
        peer.send(letter(0x99, b""))
        peer.send(letter(by_hand.REQ, b"").replace(by_hand.MANAGEMENT, bytes(8)))
        for qp in (connection.qp + 1, 0xABCDEF):
            peer.send(base_header(by_hand.SEND_ONLY, qp))
        peer.send(base_header(by_hand.ACK, connection.qp, 5) + bytes(4))

        early, good = (
            connection.write(first + n, text) for n, text in ((9, b"soon"), (0, b"good"))
        )
        assert peer.answer_to(early) == (OUT_OF_SEQUENCE, first)
        assert peer.answer_to(good) == (ACKED, first)
        assert peer.answer_to(connection.write(first - 9, b"late")) == (ACKED, first)
        forged = connection.write(second, b"evil", key_error=1)
        assert peer.answer_to(forged) == (ACCESS_ERROR, second)
        expect_counters(
            scene, malformed=12, bad_partition=2, bad_crc=2, undeliverable=3, stray_response=1,
            out_of_sequence=1, duplicate=1, access_error=1,
        )  # fmt: skip
        peer.disconnect(connection)
        server.wait(INTACT)
        assert server.said('^holds "good"')


@case
def bad_packets_at_random(scene: Scene) -> None:
    """An error ends a QP, so each round has a new server, and spares its QP for a while."""
    generator = random.Random(1)
    with peer_of(scene) as peer:
        for port in range(PORT, PORT + 8):
            server = serve(scene, "guarded", port)
            connection = peer.connect(port)
            server.wait("^established")
            for turn in range(400):
                psn = connection.psn + (generator.randrange(-3, 4) if turn > 300 else -5)
                offset = generator.choice([-8, -1, 0, 4088, 4089, 4096])
                read = struct.pack(">QII", connection.address, connection.rkey, 8)
                packet = bytearray(
                    generator.choice(
                        [
                            connection.write(psn, b"\xee" * generator.choice([8, 1024]), offset),
                            base_header(by_hand.READ, connection.qp, psn) + read,
                            base_header(generator.randrange(128), connection.qp, psn) + read * 2,
                            peer.request(port + 100, 2 + turn),
                        ]
                    )
                )
                for _ in range(generator.randrange(3)):
                    packet[generator.randrange(len(packet))] = generator.randrange(256)
                peer.send(bytes(packet))
                if turn % 50 == 49:
                    peer.catch_up()
            peer.disconnect(connection)
            server.wait(INTACT)
            assert server.said(INTACT) and not server.ended()
            server.stop()


@case
def a_request_cannot_name_other_addresses(scene: Scene) -> None:
    server = scene.start("server", f"rping -s -a 127.0.0.1 -p {PORT}", scene.shared())
    until(lambda: "LISTEN" in str(scene.listing()), lambda: "rping does not listen")
    with peer_of(scene) as peer:
        request = peer.request(PORT)
        # Each address is there as a GID, and then in the IP header.
        for address in peer.addresses:
            for at in (request.index(address), request.rindex(address)):
                peer.send(request[:at] + bytes([127, 0, 0, 1]) + request[at + 4 :])
                assert peer.receive_letter(by_hand.REJ)[10:12] == bytes([0, 28])
    expect_counters(scene, invalid_request=4)
    assert not server.ended()


@case
def flood_of_requests(scene: Scene) -> None:
    server = serve(scene, "flooded")
    with peer_of(scene) as peer:
        for number in range(1, 2001):
            peer.send(peer.request(PORT, number))
            if number % 50 == 0:
                peer.catch_up()
        peer.send(peer.request(PORT + 1, 5000))
        server.wait(r"\d requests")
        assert server.said("^8 requests"), "the backlog is 8"
