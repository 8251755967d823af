"""The ``flow`` directive: a diagram of stages, top to bottom, as text that fits any screen."""

from collections.abc import Callable
from typing import ClassVar

from docutils import nodes
from docutils.parsers.rst import directives
from sphinx.util.docutils import SphinxDirective


class Flow(SphinxDirective):
    """Each line is a stage, ``NAME -- NOTE``, or labels the arrow to the next one, ``-> LABEL``.

    The option ``loop`` labels an arrow from the last stage back to the first.
    """

    has_content = True
    option_spec: ClassVar[dict[str, Callable[[str], str]]] = {"loop": directives.unchanged}

    def run(self) -> list[nodes.Node]:
        """Return the diagram's parts, which the style sheet draws."""
        stages = nodes.container(classes=["flow-stages"])
        label = ""
        for line in filter(None, self.content):
            if line.startswith("->"):
                label = line.removeprefix("->")
                continue
            if stages.children:
                stages += nodes.container("", self._text(label), classes=["flow-arrow"])
            parts = map(self._text, line.split(" -- ", 1))
            stages += nodes.container("", *parts, classes=["flow-stage"])
            label = ""
        flow = nodes.container("", stages, classes=["flow"])
        if "loop" in self.options:
            flow += nodes.container("", self._text(self.options["loop"]), classes=["flow-loop"])
        return [flow]

    def _text(self, markup: str) -> nodes.paragraph:
        inline, messages = self.parse_inline(markup.strip(), lineno=self.lineno)
        return nodes.paragraph("", "", *inline, *messages)
