"""Where things are, and the environment that cases run in."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

from .cases import Failed

CONFORMANCE = Path(__file__).resolve().parent.parent
REPOSITORY = CONFORMANCE.parent
PRIVATE = ("softcm", "run", "--private", "--")
DEVICE_COMMANDS = {"RDMA_REMOVE": "softcm device remove", "RDMA_ADD": "softcm device add"}


def scratch() -> Path:
    """A new, empty folder, which is removed when the suite ends."""
    folder = tempfile.mkdtemp(prefix="softcm-test-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def use_softcm(binary: Path) -> None:
    """Makes this binary the `softcm` on PATH, and the one that unplugs and plugs the device."""
    if not (binary.is_file() and os.access(binary, os.X_OK)):
        raise Failed(f"{binary} is not a program")
    folder = scratch()
    (folder / "softcm").symlink_to(binary.resolve())
    os.environ.update(DEVICE_COMMANDS, PATH=f"{folder}:{os.environ['PATH']}")
