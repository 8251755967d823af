"""From changed files to the shards of tests that they can affect."""

import posixpath
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ci.build_files import BUILD_FILE, BuildError, Target
from ci.flaky import has_flaky_tag
from ci.graph import Graph
from ci.repository import GitError, Snapshot, resolve_range

FLAKY = "flaky"


@dataclass
class Shard:
    """Tests that run together: one Bazel package's, or those tagged flaky.

    Attributes:
        name: The package's last folder, or ``flaky``.
        reasons: Why each test target is chosen, under its label.
        files: The targets' test files. None are listed where the shard is the whole suite.
    """

    name: str
    reasons: dict[str, str] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)


def affected_shards(root: Path, revisions: str) -> list[Shard]:
    """Return the shards that a git range affects. When unsure, that is all of them."""
    head = Snapshot(root)
    try:
        base, head = resolve_range(root, revisions)
        after = Graph(head)
        changed = head.changed_since(base)
        # Only the old graph knows where a deleted file belonged.
        before = Graph(base) if changed - head.files else after
    except (GitError, BuildError) as error:
        return all_shards(head, str(error))

    for path in sorted(base.files ^ head.files):
        if posixpath.basename(path) == BUILD_FILE:  # It moves the edges of its parent's globs.
            return all_shards(head, f"{path} was added or removed")
    owners = _owners(before) | _owners(after)
    if unknown := sorted(changed - owners.keys()):
        return all_shards(head, f"no target lists {unknown[0]}")
    causes = {
        label: f"{path} {'changed' if path in head.files else 'was removed'}"
        for path in sorted(changed, reverse=True)
        for label in owners[path]
    }
    reasons = {}
    for test in _default_tests(after):
        if hit := next((one.label for one in after.closure(test) if one.label in causes), None):
            reasons[test.label] = causes[hit] + ("" if hit == test.label else f" (in {hit})")
    return _into_shards(after, reasons)


def all_shards(snapshot: Snapshot, why: str) -> list[Shard]:
    """Return every shard, whole."""
    try:
        graph = Graph(snapshot)
    except BuildError as error:
        return [Shard(name, {"//...": f"everything, as {error}"}) for name in ("all", FLAKY)]
    reasons = {test.label: f"everything, as {why}" for test in _default_tests(graph)}
    return _into_shards(graph, reasons)


def _owners(graph: Graph) -> dict[str, list[str]]:
    owners = defaultdict(list)
    for target in graph.targets.values():
        for path in [target.build_file, *graph.files(target)]:
            owners[path].append(target.label)
    return dict(owners)


def _default_tests(graph: Graph) -> list[Target]:
    return [one for one in graph.of_rule("py_test") if "manual" not in one.settings.get("tags", [])]


def _into_shards(graph: Graph, reasons: Mapping[str, str]) -> list[Shard]:
    shards: dict[str, Shard] = {}
    for label, reason in reasons.items():
        test = graph.targets[label]
        files = graph.sources(test)
        names = [posixpath.basename(test.package) or "root"]
        if any(has_flaky_tag(graph.snapshot.read(path)) for path in files):
            names.append(FLAKY)
        for name in names:
            shard = shards.setdefault(name, Shard(name))
            shard.reasons[label] = reason
            shard.files += files
    return sorted(shards.values(), key=lambda shard: (shard.name == FLAKY, shard.name))
