"""List flaky tests from JUnit files: those tagged, and those seen both to pass and to fail."""

import argparse
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree


@dataclass
class History:
    """Every attempt at one test."""

    reason: str | None = None
    passes: int = 0
    failures: list[str] = field(default_factory=list)

    @property
    def unsteady(self) -> bool:
        """Whether the test has both passed and failed."""
        return bool(self.passes and self.failures)


def read_histories(files: Iterable[Path]) -> dict[str, History]:
    """Gather each test's attempts from pytest's JUnit files."""
    histories: dict[str, History] = defaultdict(History)
    for file in files:
        for case in ElementTree.parse(file).iter("testcase"):
            history = histories[f"{case.get('classname')}::{case.get('name')}"]
            problems = case.findall("failure") + case.findall("error")
            if reasons := _values(case, "flaky_reason"):
                history.reason = reasons[0]
                history.failures += _values(case, "flaky_failure")
            elif problems:
                history.failures.append(problems[0].get("message", ""))
            history.passes += not problems and case.find("skipped") is None
    return dict(histories)


def render(histories: dict[str, History]) -> str:
    """Return the report, in Markdown."""
    rows = [
        _row(name, one.reason or "NOT TAGGED", one.passes, len(one.failures), *one.failures[-1:])
        for name, one in sorted(histories.items())
        if one.reason or one.unsteady
    ]
    if not rows:
        return "No flaky tests.\n"
    return (
        "| Test | Reason | Passed | Failed | Last failure |\n" + "|---" * 5 + "|\n" + "".join(rows)
    )


def _values(case: ElementTree.Element, name: str) -> list[str]:
    return [one.get("value", "") for one in case.iterfind(f"properties/property[@name='{name}']")]


def _row(name: str, reason: str, passes: int, failures: int, message: str = "") -> str:
    cells = [name, " ".join(reason.split()), str(passes), str(failures), message.split("\n")[0]]
    return (
        "| " + " | ".join(cell.replace("|", r"\|").replace("<", r"\<") for cell in cells) + " |\n"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="JUNIT.xml")
    try:
        print(render(read_histories(parser.parse_args().files)), end="")
    except (OSError, ElementTree.ParseError) as error:
        parser.error(str(error))
