"""Build the site into ``build/site``, and check its HTML. Any warning or problem is a failure."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sitegen.html_checks import site_problems, specimen_problems
from sitegen.public import ROOT

_SOURCE, _SITE = ROOT / "doc" / "source", ROOT / "build" / "site"


def main() -> None:
    """Build from nothing, so that no stale page stays and no cached warning is missed."""
    for folder in (_SITE, _SOURCE / "reference"):
        shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        _sphinx(_SOURCE, _SITE, "-d", scratch / "site")
        described = (scratch / "site" / "public-names.txt").read_text(encoding="utf-8").split()
        problems = [*site_problems(_SITE, described), *_check_specimens(scratch / "specimens")]
    if problems:
        sys.exit("\n".join(problems))
    print(f"The site describes {len(described)} public names. Open {_SITE / 'index.html'}")


def _check_specimens(folder: Path) -> Iterator[str]:
    """Put every form of hint through the same settings, whether or not a library has it."""
    folder.mkdir()
    (folder / "index.rst").write_text("Specimens\n=========\n", encoding="utf-8")
    _sphinx(folder, folder / "html", "-c", _SOURCE, "-t", "specimens")
    for name in ("function", "postponed", "Class"):
        html = (folder / "html" / f"{name}-hints.html").read_text(encoding="utf-8")
        yield from (f"The specimen {name} {problem}." for problem in specimen_problems(html))


def _sphinx(*arguments: str | Path) -> None:
    if subprocess.run([sys.executable, "-m", "sphinx", "-q", "-n", "-W", *arguments]).returncode:
        sys.exit("Sphinx failed or warned.")


if __name__ == "__main__":
    main()
