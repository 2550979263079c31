"""One of two Mooncake engines. The initiator writes and reads back until it is ended.

  mooncake_rails.py target OWN
  mooncake_rails.py initiator OWN TARGET
"""

import ctypes
import importlib
import itertools
import os
import signal
import sys
from pathlib import Path

SIZE = 8 << 20
INTRODUCTION = Path("mooncake-target")


def main() -> None:
    role, own, *target = sys.argv[1:]
    buffer = ctypes.create_string_buffer(SIZE)
    address = ctypes.addressof(buffer)
    engine = importlib.import_module("mooncake.engine").TransferEngine()
    assert engine.initialize(own, "P2PHANDSHAKE", "rdma", "") == 0
    assert engine.register_memory(address, SIZE) == 0
    if role == "target":
        INTRODUCTION.write_text(f"{engine.get_rpc_port()} {address}")
        print("the target is ready", flush=True)
        signal.pause()
    port, remote = map(int, INTRODUCTION.read_text().split())
    transfer = (f"{target[0]}:{port}", address, remote, SIZE)
    for number in itertools.count():
        data = os.urandom(SIZE)
        ctypes.memmove(address, data, SIZE)
        assert engine.transfer_sync_write(*transfer) == 0
        ctypes.memset(address, 0, SIZE)
        assert engine.transfer_sync_read(*transfer) == 0
        assert buffer.raw == data
        print("round", number, flush=True)


if __name__ == "__main__":
    main()
