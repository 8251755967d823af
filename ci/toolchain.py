"""Run a program that pip cannot install, first fetching it from conda-forge if it is missing.

python -m ci.toolchain bazel test //...
python -m ci.toolchain --folder rclone     prints where the program is
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

_ROOT = Path(__file__).parents[1]
_HOME = _ROOT / ".nox" / "tools"


class _Tool(NamedTuple):
    package: str
    version: str
    website: str


_TOOLS = {
    "actionlint": _Tool("actionlint", "1.7.12", "https://github.com/rhysd/actionlint"),
    "bazel": _Tool(
        "bazel", (_ROOT / ".bazelversion").read_text().strip(), "https://bazel.build/install"
    ),
    "buildifier": _Tool("buildifier", "8.5.1", "https://github.com/bazelbuild/buildtools"),
    "rclone": _Tool("rclone", "1.73.3", "https://rclone.org/install"),
    "shellcheck": _Tool("shellcheck", "0.11.0", "https://www.shellcheck.net"),
    "shfmt": _Tool("go-shfmt", "3.13.1", "https://github.com/mvdan/sh"),
}

# actionlint checks scripts with shellcheck, and under Bazel the tests run scripts/format.sh.
_COMPANIONS = {"actionlint": ["shellcheck"], "bazel": ["buildifier", "shellcheck", "shfmt"]}


def run(name: str, *arguments: str) -> int:
    """Run a tool, and return its exit status."""
    for needed in [name, *_COMPANIONS.get(name, [])]:
        if not is_on_path(needed):
            os.environ["PATH"] = f"{_install(needed)}{os.pathsep}{os.environ['PATH']}"
    program = Path(shutil.which(name) or name)
    # conda-forge's Bazel crashes on a Java older than the one that came with it.
    if (java := program.resolve().parents[1] / "lib" / "jvm").joinpath("bin", "java").exists():
        os.environ["JAVA_HOME"] = str(java)
    return subprocess.call([program, *arguments])


def is_on_path(name: str) -> bool:
    """Tell whether PATH has a tool. Bazel counts only at the version that our rules are for."""
    if not (program := shutil.which(name)):
        return False
    if name != "bazel":
        return True
    printed = subprocess.run([program, "--version"], cwd=_ROOT, capture_output=True, text=True)
    return _TOOLS[name].version in printed.stdout


def _install(name: str) -> Path:
    tool = _TOOLS[name]
    prefix = _HOME / f"{name}-{tool.version}"
    if not (stamp := prefix / ".installed").exists():
        if not (micromamba := shutil.which("micromamba") or os.environ.get("MAMBA_EXE")):
            sys.exit(
                f"This needs {name} {tool.version}. Install micromamba "
                "(https://mamba.readthedocs.io) and run this again to have it fetched, "
                f"or put it on PATH yourself: {tool.website}"
            )
        print(f"Installing {name} {tool.version} into {prefix}.", file=sys.stderr)
        shutil.rmtree(prefix, ignore_errors=True)
        create = [micromamba, "create", "--yes", "--quiet", "--prefix", str(prefix)]
        wanted = ["--override-channels", "--channel=conda-forge", f"{tool.package}={tool.version}"]
        if subprocess.call([*create, *wanted], stdout=sys.stderr):
            sys.exit(f"The installation of {name} failed.")
        stamp.touch()
    return prefix / "bin"


if __name__ == "__main__":
    if sys.argv[1:2] == ["--folder"]:
        found = shutil.which(sys.argv[2])
        print(Path(found).parent if found else _install(sys.argv[2]))
        sys.exit()
    if len(sys.argv) < 2 or sys.argv[1] not in _TOOLS:
        sys.exit(f"Name one of these tools, then its arguments: {', '.join(_TOOLS)}.")
    sys.exit(run(*sys.argv[1:]))
