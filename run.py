"""Run a command in this project's own virtual environment, creating that first if need be.

    python run.py rollick train CartPole-v1     Train an agent.
    python run.py nox                           Run the checks and the tests.

Anything but `rollick` also gets the development tools. Only the standard library is needed.
"""

import hashlib
import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
LOCK = ROOT / "requirements.lock"


def install(extras: str) -> None:
    """Install the project at the locked versions, unless that has been done."""
    recipe = (ROOT / "pyproject.toml").read_bytes() + LOCK.read_bytes() + bytes(ROOT)
    stamp = VENV / f".installed{extras}-{hashlib.sha256(recipe).hexdigest()[:12]}"
    if stamp.exists():
        return
    print(f"Installing Rollick{extras} into {VENV}. This happens once.", file=sys.stderr)
    if not (BIN / ("pip.exe" if os.name == "nt" else "pip")).exists():
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    pip = [str(BIN / "python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    wanted = ["--constraint", LOCK.name, "--editable", f".{extras}"]
    if subprocess.call([*pip, *wanted], cwd=ROOT, stdout=sys.stderr):
        sys.exit("The installation failed.")
    stamp.touch()


def main(command: list[str]) -> int:
    """Install, then run the command with the environment activated."""
    if sys.version_info < (3, 11):  # noqa: UP036 (this file is how old Pythons find out)
        sys.exit("Rollick needs Python 3.11 or later.")
    if not command or command[0].startswith("-"):
        sys.exit(__doc__)
    install("" if command[0] == "rollick" else "[dev]")
    os.environ["VIRTUAL_ENV"] = str(VENV)
    os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ.get('PATH', '')}"
    if os.name != "nt":
        os.execvp(command[0], command)
    # Windows cannot replace a process. Ctrl-C reaches both, and is the child's to handle.
    signal.signal(signal.SIGINT, lambda *_: None)
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
