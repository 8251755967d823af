"""From the steps that a user chained together to the stages that run them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from rollick.streaming.dataflow._operators import Operator
from rollick.streaming.dataflow._routing import Route
from rollick.streaming.dataflow._sinks import Sink
from rollick.streaming.dataflow._sources import Source


@dataclass(eq=False)
class Node:
    """One step of a dataflow.

    Attributes:
        work: A source, a sink, or what makes an operator.
        own_parallelism: How many instances it has. By default, as many as its widest input.
        settings: What must be the same for its saved state to mean the same.
    """

    label: str
    work: Source | Sink | Callable[[], Operator]
    inputs: Sequence[tuple["Node", Route]] = ()
    own_parallelism: int | None = None
    settings: object = None


@dataclass
class Step:
    """A node within its stage. ``parent`` is the index of the step that feeds it, if one does."""

    name: str
    work: Source | Sink | Callable[[], Operator]
    parent: int | None


@dataclass
class Edge:
    """A way from a step of one stage to the head of another."""

    step: int
    target: int
    route: Route


@dataclass
class Stage:
    """A tree of chained steps, which each of its instances runs in one thread."""

    parallelism: int
    steps: list[Step] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)


@dataclass
class Plan:
    """Stages, each after those that feed it, and for each sink its stage and step."""

    stages: list[Stage]
    places: dict[Node, tuple[int, int]]
    nodes: list[Node]

    def describe(self) -> list[str]:
        """Return lines that differ between two plans if one cannot use the other's checkpoint."""
        lines = []
        for node in self.nodes:
            width = self.stages[self.places[node][0]].parallelism
            settings = node.work.identity() if isinstance(node.work, Source) else node.settings
            inputs = [(self.nodes.index(feeder), route.kind) for feeder, route in node.inputs]
            # Without the function's name, since mending one may rename it.
            lines.append(f"{node.label.partition('(')[0]} x{width} {settings} from {inputs}")
        return lines


def make_plan(sinks: Sequence[Node], default_parallelism: int) -> Plan:
    """Chain each node to its input wherever records would not have to change process."""
    plan, names = Plan([], {}, _upstream_first(sinks)), Counter[str]()
    for node in plan.nodes:
        feeders = [(*plan.places[feeder], route) for feeder, route in node.inputs]
        widths = [plan.stages[stage].parallelism for stage, _, _ in feeders]
        width = node.own_parallelism or max(widths, default=default_parallelism)
        names[node.label] += 1
        name = node.label if names[node.label] == 1 else f"{node.label} #{names[node.label]}"
        if widths == [width] and (width == 1 or feeders[0][2].kind == "any"):
            index, parent, _ = feeders[0]
        else:
            index, parent = len(plan.stages), None
            plan.stages.append(Stage(width))
            for stage, step, route in feeders:
                plan.stages[stage].edges.append(Edge(step, index, route))
        plan.places[node] = index, len(plan.stages[index].steps)
        plan.stages[index].steps.append(Step(name, node.work, parent))
    return plan


def _upstream_first(sinks: Sequence[Node]) -> list[Node]:
    ordered: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in ordered:
            for feeder, _ in node.inputs:
                visit(feeder)
            ordered[node] = None

    for sink in sinks:
        visit(sink)
    return list(ordered)
