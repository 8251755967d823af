"""Which target uses which file or other target."""

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter

from ci.build_files import BuildError, Target, path_of, read_targets
from ci.repository import Snapshot


class Graph:
    """The dependency graph that a snapshot's Bazel files describe.

    Attributes:
        targets: Each target under its label, after all that it depends on.

    Raises:
        BuildError: If a file cannot be read, a label names nothing, or there is a cycle.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        found = {target.label: target for target in read_targets(snapshot)}
        self._needs: dict[str, list[str]] = {}
        for target in found.values():
            inputs = _inputs(target)
            for label in inputs:
                if label not in found and path_of(label) not in snapshot.files:
                    raise BuildError(f"{target.label} lists {label}, which does not exist")
            self._needs[target.label] = [label for label in inputs if label in found]
        try:
            order = list(TopologicalSorter(self._needs).static_order())
        except CycleError as error:
            raise BuildError(f"these targets form a cycle: {', '.join(error.args[1])}") from None
        self.targets = {label: found[label] for label in order}

    def of_rule(self, rule: str) -> list[Target]:
        """Return the targets that one rule made, in order of label."""
        return [target for _, target in sorted(self.targets.items()) if target.rule == rule]

    def needs(self, target: Target) -> list[Target]:
        """Return the targets that this one lists."""
        return [self.targets[label] for label in self._needs[target.label]]

    def closure(self, target: Target) -> list[Target]:
        """Return the target and all that it depends on, nearest first."""
        found, seen = [target], {target.label}
        for one in found:
            for needed in self.needs(one):
                if needed.label not in seen:
                    seen.add(needed.label)
                    found.append(needed)
        return found

    def files(self, target: Target) -> list[str]:
        """Return the paths of the files that the target itself lists."""
        return self._paths(_inputs(target))

    def sources(self, target: Target) -> list[str]:
        """Return the paths of the files in its ``srcs``."""
        return self._paths(target.inputs.get("srcs", []))

    def _paths(self, labels: Iterable[str]) -> list[str]:
        return [path_of(label) for label in labels if label not in self.targets]


def _inputs(target: Target) -> list[str]:
    return [label for labels in target.inputs.values() for label in labels]
