#!/usr/bin/env python3
"""Print the test shards that a change affects. This needs only git and the standard library."""

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))  # This file is also run by its path.

from ci.repository import GitError, find_root
from ci.selection import Shard, affected_shards

RANGE_HELP = (
    "A..B or A...B as in `git diff`, or BASE for all since the branch left BASE, uncommitted "
    "changes included (default: only uncommitted changes)"
)


def explain(shards: list[Shard]) -> str:
    """Return each shard with its reasons, and under each reason the targets."""
    lines = []
    for shard in shards:
        lines.append(shard.name)
        by_reason = defaultdict(list)
        for label, reason in shard.reasons.items():
            by_reason[reason].append(label)
        for reason, labels in by_reason.items():
            lines += [f"  {reason}", *(f"    {label}" for label in labels)]
    return "\n".join(lines) or "No tests are affected."


def matrix(shards: list[Shard]) -> str:
    """Return one line of JSON, in the shape of a GitHub Actions matrix."""
    entries = [
        {
            "shard": shard.name,
            "targets": list(shard.reasons),
            "reasons": list(dict.fromkeys(shard.reasons.values())),
        }
        for shard in shards
    ]
    return json.dumps({"include": entries})


def main() -> None:
    """Print the shards' names, one a line, unless a flag asks for more."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("range", nargs="?", default="HEAD", help=RANGE_HELP)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print a CI matrix")
    form.add_argument("--explain", action="store_true", help="print the reasons and the targets")
    options = parser.parse_args()
    try:
        shards = affected_shards(find_root(), options.range)
    except GitError as error:
        parser.error(str(error))
    if options.json:
        print(matrix(shards))
    elif options.explain:
        print(explain(shards))
    else:
        print("".join(f"{shard.name}\n" for shard in shards), end="")


if __name__ == "__main__":
    main()
