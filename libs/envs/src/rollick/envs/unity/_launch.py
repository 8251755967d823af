"""Finds a build's executable, and runs it."""

import os
import shlex
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rollick.envs.unity._errors import UnityLaunchException
from rollick.runtime.process import Process

_SUFFIXES = {"linux": (".x86_64", ".x86"), "darwin": (".app",), "win32": (".exe", ".cmd")}
_LOG_BYTES, _LOG_LINES = 8192, 20


def find_executable(name: str | os.PathLike[str], system: str = sys.platform) -> Path:
    """Return the program of a build, named with any system's suffix or with none."""
    given = Path(os.fspath(name).strip()).expanduser().absolute()
    for path in _candidates(given, system if system in _SUFFIXES else "linux"):
        if not path.is_file():
            continue
        if system != "win32" and not os.access(path, os.X_OK):
            raise UnityLaunchException(
                f"{path} is not executable, as happens when a build is unzipped or copied from "
                f"Windows. Run: chmod +x {shlex.quote(str(path))}"
            )
        return path
    kinds = " or ".join(_SUFFIXES.get(system, _SUFFIXES["linux"]))
    raise UnityLaunchException(
        f"There is no Unity build for this system at {given}. Give the path of its {kinds} file."
    )


def _candidates(given: Path, system: str) -> Iterator[Path]:
    has_suffix = any(given.suffix.lower() in known for known in _SUFFIXES.values())
    stem = given.with_suffix("") if has_suffix else given
    suffixes = _SUFFIXES[system]
    own = [given] if given.suffix.lower() in suffixes else []
    for path in (*own, *(Path(f"{stem}{suffix}") for suffix in suffixes)):
        if system == "darwin":
            yield path / "Contents" / "MacOS" / stem.name
            yield from sorted(one for one in path.glob("Contents/MacOS/*") if one.name[0] != ".")
        else:
            yield path
    yield stem
    # A build's folder will do, if it holds one program.
    inside = sorted(
        one for one in stem.glob(f"*{suffixes[0]}") if "UnityCrashHandler" not in one.name
    )
    if len(inside) > 1:
        names = ", ".join(one.name for one in inside)
        raise UnityLaunchException(f"{stem} holds several builds. Name one of them: {names}.")
    for path in inside:
        yield from _candidates(path, system)


def _without_proxy() -> dict[str, str]:
    """Return a player's variables. Its gRPC would send even ``localhost`` to an ``http_proxy``."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    # Windows has one variable for both spellings, which Python lists in capitals.
    name = "NO_PROXY" if sys.platform == "win32" else "no_proxy"
    return {**os.environ, name: f"{exempt},localhost" if exempt else "localhost"}


@dataclass(frozen=True)
class Launch:
    """How to start one player."""

    executable: Path
    worker_id: int = 0
    no_graphics: bool = False
    arguments: Sequence[str] = ()
    log_folder: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.arguments, str):
            raise UnityLaunchException(
                f"additional_args must be a list, as in {self.arguments.split()}."
            )


class Running:
    """A player's process, and its log.

    Args:
        launch: How to start it.
        port: Where it is to call.
    """

    def __init__(self, launch: Launch, port: int) -> None:
        own = list(map(str, launch.arguments))
        command = [str(launch.executable)]
        command += ["-nographics", "-batchmode"] if launch.no_graphics else []
        command += ["--mlagents-port", str(port)]
        self._log: Path | None = None
        try:
            if "-logfile" in (lower := [one.lower() for one in own]):
                named = own[lower.index("-logfile") + 1 :]
                self._log = Path(named[0]).absolute() if named else None
            else:
                if launch.log_folder is not None:
                    folder = Path(launch.log_folder).expanduser().absolute()
                    folder.mkdir(parents=True, exist_ok=True)
                    self._log = folder / f"Player-{launch.worker_id}.log"
                # Left to themselves, all the players of a build would write to one file.
                command += ["-logFile", str(self._log or "-")]
            self._output = tempfile.TemporaryFile()  # noqa: SIM115
            self.process = Process(
                [*command, *own], stdout=self._output, stderr=self._output, env=_without_proxy()
            )
        except OSError as error:
            raise UnityLaunchException(
                f"Cannot run {launch.executable}: {error}. Check that it was built for this system "
                "and processor, and that the log folder can be written."
            ) from None

    def stop(self, patience: float) -> int:
        """Kill it unless it ends within ``patience`` seconds. Return its exit status."""
        try:
            self.process.wait(patience)
        finally:
            status = self.process.stop()
        return status

    def log_tail(self) -> str:
        """Return, for a message, the last that a stopped player logged and printed."""
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - _LOG_BYTES))
        parts = [self._output.read()]
        if self._log and self._log.is_file():
            with self._log.open("rb") as file:
                file.seek(max(0, self._log.stat().st_size - _LOG_BYTES))
                parts.append(file.read())
        each = (part.decode(errors="replace").strip().splitlines() for part in parts)
        lines = [f"  {line}" for some in each for line in some[-_LOG_LINES:]]
        where = f", {self._log}," if self._log else ""
        return "\n".join([f"Its log{where} ends:", *lines]) if lines else "Its log is empty."

    def discard_output(self) -> None:
        """Let go of what it printed."""
        self._output.close()
