"""Run the test shards that a change affects, under pytest or Bazel."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from ci import toolchain
from ci.determine_tests_to_run import RANGE_HELP, explain
from ci.flaky.report import read_histories, render
from ci.repository import Snapshot, find_root
from ci.selection import FLAKY, Shard, affected_shards, all_shards

_FLAKY_RESULTS = Path("build/flaky")


def main() -> int:
    """Run every chosen shard, even after one fails."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("range", nargs="?", default="HEAD", help=RANGE_HELP)
    parser.add_argument("--all", action="store_true", help="whatever has changed")
    parser.add_argument("--shard", help="run no other shard than this")
    parser.add_argument("--bazel", action="store_true", help="run under Bazel")
    options = parser.parse_args()
    os.chdir(root := find_root())

    every = all_shards(Snapshot(root), "asked")
    shards = every if options.all else affected_shards(root, options.range)
    if options.shard:
        if options.shard not in (names := {FLAKY, *(shard.name for shard in every)}):
            parser.error(f"the shards are {', '.join(sorted(names))}")
        shards = [shard for shard in shards if shard.name == options.shard]
    if shards or options.shard != FLAKY:
        print(explain(shards), flush=True)

    reporting = options.shard == FLAKY or any(shard.name == FLAKY for shard in shards)
    if reporting:
        shutil.rmtree(_FLAKY_RESULTS, ignore_errors=True)
        _FLAKY_RESULTS.mkdir(parents=True)
    run = _under_bazel if options.bazel else _under_pytest
    failed = [shard.name for shard in shards if run(shard)]
    if reporting:
        report = render(read_histories(_FLAKY_RESULTS.rglob("*.xml")))
        (_FLAKY_RESULTS / "report.md").write_text(report, "utf-8")
        print(report, end="")
    if failed:
        print(f"Failed shards: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


def _under_pytest(shard: Shard) -> int:
    flags = ["--flaky=exclude", "--numprocesses=auto"]
    if shard.name == FLAKY:
        flags = ["--flaky=only", f"--junitxml={_FLAKY_RESULTS / 'test.xml'}"]
    return subprocess.call([sys.executable, "-m", "pytest", *flags, *shard.files])


def _under_bazel(shard: Shard) -> int:
    if shard.name != FLAKY:
        return toolchain.run("bazel", "test", "--config=stable", *shard.reasons)
    logs = Path(".bazel/testlogs")
    folders = [label.removeprefix("//").replace(":", "/").lstrip("/") for label in shard.reasons]
    results = [Path(folder, "test.xml") for folder in folders]
    for result in results:
        (logs / result).unlink(missing_ok=True)  # A failed build must not report the last run.
    status = toolchain.run("bazel", "test", "--config=flaky", *shard.reasons)
    for result in results:
        if (logs / result).exists():
            (_FLAKY_RESULTS / result).parent.mkdir(parents=True)
            shutil.copyfile(logs / result, _FLAKY_RESULTS / result)
    return status


if __name__ == "__main__":
    sys.exit(main())
