"""Run tests again and again with no retries, to find flaky ones. Other arguments go to pytest."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from ci.flaky.report import read_histories, render


def main() -> int:
    """Print the report, and fail if an untagged test ever failed."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--times", type=int, default=10, help="how many runs (default: 10)")
    options, forwarded = parser.parse_known_args()
    if options.times < 2:
        parser.error("--times must be at least 2")
    command = [sys.executable, "-m", "pytest", "--quiet", "--flaky-attempts=1", *forwarded]
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{run}.xml") for run in range(options.times)]
        for file in files:
            status = subprocess.call([*command, f"--junitxml={file}"])
            if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
                return status
        histories = read_histories(files)
    print(render(histories), end="")
    for name, history in histories.items():
        if history.failures and not history.passes:
            print(f"{name} failed every time.")
    return any(history.failures and not history.reason for history in histories.values())


if __name__ == "__main__":
    sys.exit(main())
