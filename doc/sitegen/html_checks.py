"""What must hold in the built HTML. Sphinx warns of none of it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path

_GYMNASIUM, _PYTORCH = "https://gymnasium.farama.org/", "https://docs.pytorch.org/"
_LINKED = {"Space": _GYMNASIUM, "Box": _GYMNASIUM, "Discrete": _GYMNASIUM, "Tensor": _PYTORCH}
_ARTEFACTS = re.compile(
    r"Mock\w* (name|id)=|MagicMock|_Mock|_StandIn|stand_ins|<stand-in>|<class '|<factory>"
    r"| at 0x[0-9a-f]{6}|:py:\w+:`|sphinx_autodoc_typehints_type|<!-- generated"
)
_HINT_CLASSES = {"sphinx_autodoc_typehints-type", "sig-param", "sig-return"}
_VOID_TAGS = {"br", "col", "hr", "img", "input", "link", "meta", "wbr"}


@dataclass(frozen=True)
class _Text:
    text: str
    link: str
    classes: frozenset[str]


class Page(HTMLParser):
    """A page's ids, and its pieces of text, each with the link and the classes around it."""

    def __init__(self, html: str) -> None:
        super().__init__()
        self.ids: set[str | None] = set()
        self.texts: list[_Text] = []
        self._open = [_Text("", "", frozenset())]
        self.feed(html)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        """Enter an element."""
        given, outer = dict(attrs), self._open[-1]
        self.ids.add(given.get("id"))
        classes = outer.classes | set((given.get("class") or "").split())
        if tag not in _VOID_TAGS:
            self._open.append(_Text("", given.get("href") or outer.link, classes))

    def handle_endtag(self, tag: str) -> None:
        """Leave an element."""
        if tag not in _VOID_TAGS:
            self._open.pop()

    def handle_data(self, data: str) -> None:
        """Keep a piece of text."""
        self.texts.append(_Text(data, self._open[-1].link, self._open[-1].classes))

    @property
    def text(self) -> str:
        """All of the text."""
        return "".join(piece.text for piece in self.texts)

    def problems(self) -> Iterator[str]:
        """Report mock artefacts, hints that are not links, and module paths in the sidebar."""
        if artefact := _ARTEFACTS.search(self.text):
            yield f"shows the artefact {artefact[0]!r}"
        for piece in self.texts:
            if piece.classes & _HINT_CLASSES:
                for word in re.findall(r"\w+", piece.text):
                    if not piece.link.startswith(_LINKED.get(word, "")):
                        yield f"has a {word} hint that does not link to {_LINKED[word]}"
            if "sidebar-tree" in piece.classes and re.search(r"\w\.\w", piece.text):
                yield f"has the module path {piece.text} in its sidebar"


def site_problems(site: Path, described: Iterable[str]) -> Iterator[str]:
    """Report each page's problems, and each path in ``described`` that no page describes."""
    ids: set[str | None] = set()
    for file in sorted(site.rglob("*.html")):
        page = Page(file.read_text(encoding="utf-8"))
        ids |= page.ids
        yield from (f"{file.relative_to(site)} {problem}." for problem in page.problems())
    yield from (f"{path} is on no page." for path in described if path not in ids)


def specimen_problems(html: str) -> Iterator[str]:
    """Report each form of hint that a specimen's page does not show as it was written."""
    page = Page(html)
    yield from page.problems()
    hints = "".join(piece.text if piece.classes & _HINT_CLASSES else "\n" for piece in page.texts)
    for form in ("Space", "Space[int]", "Box | None", "torch.Tensor"):
        if form not in hints.splitlines():
            yield f"does not show the hint {form}"
