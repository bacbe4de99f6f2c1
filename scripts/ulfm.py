"""Jobs under conda-forge's Open MPI 5 with ULFM, for the scripts that kill their ranks."""

import contextlib
import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NoReturn, Self

ROOT = Path(__file__).resolve().parent.parent
OPEN_MPI = "5.0.11"
TIME_LIMIT = 120


def fail(message: str) -> NoReturn:
    sys.exit(f"{Path(sys.argv[0]).name}: {message}")


@functools.cache
def prefix() -> Path:
    """Where that Open MPI is. It is installed if need be."""
    if given := os.environ.get("ULFM_PREFIX"):
        return Path(given)
    home = ROOT / "target" / f"openmpi-{OPEN_MPI}"
    if (home / "conda-meta" / "history").exists() and (
        home / "bin" / "mpirun"
    ).exists():
        return home
    if not shutil.which("micromamba"):
        fail(
            "micromamba is missing, which installs Open MPI 5 from conda-forge; install it, "
            "or set ULFM_PREFIX to the folder of an Open MPI 5 that has ULFM"
        )
    install = ["micromamba", "create", "--yes", "--quiet", "--prefix", str(home)]
    package = ["--override-channels", "--channel", "conda-forge", f"openmpi={OPEN_MPI}"]
    if subprocess.run([*install, *package], stdout=sys.stderr, check=False).returncode:
        fail(f"micromamba could not install Open MPI {OPEN_MPI} from conda-forge")
    return home


def built(*options: str) -> dict[str, str]:
    """Builds programs with MPI, and gives their paths by name."""
    cargo = ["cargo", "build", "--locked", "--workspace", "--features=mpi", *options]
    build = subprocess.run(
        [*cargo, "--message-format=json-render-diagnostics"],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        check=False,
    )
    if build.returncode:
        fail("the build has failed")
    messages = map(json.loads, build.stdout.splitlines())
    return {
        m["target"]["name"]: m["executable"] for m in messages if m.get("executable")
    }


class Job:
    """A launch on this machine, over shared memory, that ends within the time limit.

    With no `processes`, the program starts without a launcher.
    """

    def __init__(
        self,
        processes: int,
        command: list[str],
        variables: dict[str, str] | None = None,
    ) -> None:
        self.ids = tempfile.TemporaryDirectory()
        self.lines: list[str] = []
        lines = (ROOT / "tests" / "mpi.env").read_text().splitlines()
        pinned = dict(
            line.split("=", 1) for line in lines if "=" in line and line[0] != "#"
        )
        library = {"LD_LIBRARY_PATH": str(prefix() / "lib")}
        # Each process notes its id, so that no other can be killed.
        note = 'echo $$ >"$0/${OMPI_COMM_WORLD_RANK:-0}"; exec "$@"'
        limit = ["timeout", "--kill-after=5", str(TIME_LIMIT)]
        launch = [
            str(prefix() / "bin" / "mpirun"),
            "--with-ft",
            "ulfm",
            "-n",
            str(processes),
        ]
        launch = launch if processes else []
        self.process = subprocess.Popen(
            [*limit, *launch, "sh", "-c", note, self.ids.name, *command],
            cwd=ROOT,
            env=os.environ | pinned | library | (variables or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.process.poll() is None:
            self.signal_all(signal.SIGCONT)
        self.process.terminate()
        self.process.wait()
        self.ids.cleanup()

    def await_line(self, phrase: str) -> str:
        for line in self.process.stdout or []:
            self.lines.append(line)
            if phrase in line:
                return line.rstrip()
        fail(f"a job has ended before it said {phrase!r}:\n{''.join(self.lines)}")

    def kill(self, process: int, how: int = signal.SIGKILL) -> None:
        """Does nothing if the process has ended."""
        with contextlib.suppress(ProcessLookupError):
            os.kill(int((Path(self.ids.name) / str(process)).read_text()), how)

    def signal_all(self, how: int) -> None:
        for noted in Path(self.ids.name).iterdir():
            self.kill(int(noted.name), how)

    def finish(self, succeeds: bool = True) -> str:
        """Waits for the end, and gives all output."""
        output = "".join([*self.lines, *(self.process.stdout or [])])
        status = self.process.wait()
        if status == 124 or (status == 0) != succeeds:
            fail(f"a job has ended with status {status}:\n{output}")
        return output
