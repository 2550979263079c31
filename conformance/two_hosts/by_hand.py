"""A RoCEv2 peer over IPv4 that is played by hand. It shares no code with softcm."""

import socket
import struct
import zlib
from dataclasses import dataclass

ROCE_PORT = 4791
SEND_ONLY, WRITE_ONLY, READ, ACK, DATAGRAM = 0x04, 0x0A, 0x0C, 0x11, 0x64
REQ, REJ, REP, RTU, DREQ, DREP = 0x10, 0x12, 0x13, 0x14, 0x15, 0x16
MANAGEMENT = struct.pack(">II", 0x80010000, 1)
PATIENCE = 20
# Every field of a connection message is at this offset in its packet, plus its own.
BODY = 12 + 8 + 24


def base_header(opcode: int, qp: int, psn: int = 0, flags: int = 0, pkey: int = 0xFFFF) -> bytes:
    return struct.pack(">BBHII", opcode, flags, pkey, qp, 1 << 31 | psn & 0xFFFFFF)


def letter(attribute: int, body: bytes) -> bytes:
    header = struct.pack(">4B4xQH6x", 1, 7, 2, 3, 1, attribute)
    return base_header(DATAGRAM, 1) + MANAGEMENT + (header + body).ljust(256, b"\0")


@dataclass
class Connection:
    ids: bytes
    qp: int
    # The sequence number that the other side expects first.
    psn: int
    address: int
    rkey: int

    def write(self, psn: int, data: bytes, offset: int = 0, key_error: int = 0) -> bytes:
        where = struct.pack(">QII", self.address + offset, self.rkey ^ key_error, len(data))
        return base_header(WRITE_ONLY, self.qp, psn) + where + data


class Peer:
    def __init__(self, own: str, other: str) -> None:
        self.other = (other, ROCE_PORT)
        self.addresses = [socket.inet_aton(own), socket.inet_aton(other)]
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.bind((own, ROCE_PORT))
        self.socket.settimeout(PATIENCE)

    def close(self) -> None:
        self.socket.close()

    def sealed(self, packet: bytes, incoming: bool = False) -> bytes:
        """Adds the invariant CRC, for an IP identification of zero."""
        length = 8 + len(packet) + 4
        ip = struct.pack(">BBHHHBBH", 0x45, 0xFF, 20 + length, 0, 0x4000, 0xFF, 17, 0xFFFF)
        ip += b"".join(self.addresses[:: -1 if incoming else 1])
        udp = struct.pack(">4H", ROCE_PORT, ROCE_PORT, length, 0xFFFF)
        masked = b"\xff" * 8 + ip + udp + packet[:4] + b"\xff" + packet[5:]
        return packet + struct.pack("<I", zlib.crc32(masked))

    def send_raw(self, datagram: bytes) -> None:
        self.socket.sendto(datagram, self.other)

    def send(self, packet: bytes) -> None:
        self.send_raw(self.sealed(packet))

    def receive(self, opcode: int) -> bytes:
        """Passes over packets of other kinds, and the one that asks for a neighbour."""
        while True:
            datagram = self.socket.recv(65536)
            if datagram[0] == opcode and datagram[5:8] != bytes(3):
                return datagram

    def receive_letter(self, attribute: int) -> bytes:
        while True:
            datagram = self.receive(DATAGRAM)
            assert datagram == self.sealed(datagram[:-4], incoming=True), "its CRC is wrong"
            if datagram[37] == attribute:
                return datagram[BODY:-4]

    def answer_to(self, packet: bytes) -> tuple[int, int]:
        """The syndrome and sequence number of the acknowledgement."""
        self.send(packet)
        answer = self.receive(ACK)
        return answer[12], int.from_bytes(answer[9:12], "big")

    def request(self, port: int, number: int = 1) -> bytes:
        """A REQ whose id and QP both come from `number`."""
        body = bytearray(232)
        struct.pack_into(">I4xQQ", body, 0, number, 0x0106_0000 + port, 0xABCD)
        struct.pack_into(">IIII", body, 32, number << 8 | 1, 1, 20 << 3, 20 << 3 | 7)
        struct.pack_into(">HBB", body, 48, 0xFFFF, 3 << 4 | 7, 15 << 4)
        for index, address in enumerate(self.addresses):
            body[66 + 16 * index : 72 + 16 * index] = b"\xff\xff" + address
            body[156 + 16 * index : 160 + 16 * index] = address
        body[93], body[95], body[141], body[143] = 64, 17 << 3, 4 << 4, 1
        return letter(REQ, bytes(body))

    def connect(self, port: int) -> Connection:
        """To a server that offers its memory in its reply."""
        self.send(self.request(port))
        reply = self.receive_letter(REP)
        ids = reply[4:8] + reply[:4]
        self.send(letter(RTU, ids))
        qp, psn = (int.from_bytes(reply[at : at + 3], "big") for at in (12, 20))
        return Connection(ids, qp, psn, *struct.unpack_from("=QI", reply, 36))

    def disconnect(self, connection: Connection) -> None:
        self.send(letter(DREQ, connection.ids + struct.pack(">I", connection.qp << 8)))

    def catch_up(self) -> None:
        """Returns once the gateway has read all that was sent to it, by asking it something."""
        self.send(letter(DREQ, struct.pack(">II", 0xFFFFFFF0, 0xFFFFFFF1)))
        self.receive_letter(DREP)
