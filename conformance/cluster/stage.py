"""A folder from which a user who is not root can run softcm and this suite's programs."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import runner
from runner import CONFORMANCE, REPOSITORY

HERE = Path(__file__).resolve().parent
SECONDS = float(os.environ.get("CLUSTER_TIMEOUT") or 600)
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
PROGRAMS = {
    "peers": CONFORMANCE / "two_hosts/peers.c",
    "replicated": REPOSITORY / "examples/replicated.c",
    "load": HERE / "load.c",
}


class Stage:
    def __init__(self) -> None:
        self.folder = runner.scratch()
        self.folder.chmod(0o755)
        shutil.copytree(HERE, self.folder, dirs_exist_ok=True)
        shutil.copytree(CONFORMANCE / "two_hosts/expected", self.folder / "expected")
        for file in (shutil.which("softcm") or "softcm", REPOSITORY / "examples/failover"):
            shutil.copy(file, self.folder)
        for name, source in PROGRAMS.items():
            shutil.copy(runner.compile_c(name, [source]), self.folder)
        self.as_user = NOBODY if os.getuid() == 0 else []

    def path_of(self, file: Path) -> Path:
        return self.folder / file.relative_to(HERE)

    def work_folder(self) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        folder.chmod(0o777)
        return folder

    def environment(self, home: Path) -> dict[str, str]:
        # Root's own PATH may lead where the user cannot look.
        path = f"{self.folder}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
        apps = REPOSITORY / "target/apps"
        return {"PATH": path, "HOME": str(home), "STAGE": str(self.folder), "APPS": str(apps)}

    def run(
        self, command: Sequence[str | Path], folder: Path | None = None, seconds: float = SECONDS
    ) -> runner.Finished:
        folder = folder or self.work_folder()
        words = [*self.as_user, *command]
        return runner.run(words, seconds, env=self.environment(folder), cwd=folder)
