"""Each MPI rank sends its own bytes to every other, and checks all that it gets."""

import importlib
import random
import socket
import sys

SIZES = (8, 4096, 1 << 20)


def part(sender: int, receiver: int, size: int) -> bytes:
    return random.Random(f"{sender} {receiver} {size}").randbytes(size)


def main() -> None:
    world = importlib.import_module("mpi4py.MPI").COMM_WORLD
    own, ranks = world.rank, range(world.size)
    for size in SIZES:
        received = bytearray(size * world.size)
        world.Alltoall(b"".join(part(own, other, size) for other in ranks), received)
        if received != b"".join(part(other, own, size) for other in ranks):
            sys.exit(f"rank {own} got wrong bytes in parts of {size}")
    sys.stdout.write(f"{socket.gethostname()} got every byte\n")


if __name__ == "__main__":
    main()
