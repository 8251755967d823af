"""What follows a library's or a group's overview: its modules and names, in Markdown."""

import importlib
import inspect
import re
from collections.abc import Sequence

from sitegen.public import Api, Name

_HEADINGS = {
    "class": "Classes",
    "function": "Functions",
    "exception": "Exceptions",
    "type": "Types",
    "constant": "Constants",
}


def module_document(api: Api, module: str) -> str:
    """Return the name of a module's page, which is generated unless it has an overview."""
    if api.overview(module).is_file():
        return "/".join(["api", *module.split(".")[1:]])
    return f"reference/module/{module}"


def name_document(name: Name) -> str:
    """Return the name of a public name's page."""
    # A folder for each kind, since `Remote` and `remote` are one file on Windows and macOS.
    return f"reference/{name.kind}/{name.path}"


def default_overview(module: str) -> str:
    """Return the opening of the page of a module that has only its docstring."""
    docstring = inspect.getdoc(importlib.import_module(module))
    title = module.rpartition(".")[2].replace("_", " ").capitalize()
    return f"# {title}\n\n```{{eval-rst}}\n.. py:currentmodule:: {module}\n\n{docstring}\n```\n"


def contents(api: Api, module: str, order: Sequence[str]) -> str:
    """Return tables of what a module holds, and its part of the sidebar.

    Args:
        api: The public names.
        module: The module, or ``rollick`` for the list of libraries.
        order: The modules to list first. Others follow by name.
    """
    rank = {one: place for place, one in enumerate(order)}
    children = [one for one in api.modules if one.rpartition(".")[0] == module]
    children.sort(key=lambda one: (rank.get(one, len(rank)), one))
    documents = [module_document(api, child) for child in children]
    parts = []
    if children:
        docstrings = [inspect.getdoc(importlib.import_module(child)) for child in children]
        rows = [
            (f"{{doc}}`/{document}`", f"`{child}`", _summary(docstring))
            for document, child, docstring in zip(documents, children, docstrings, strict=True)
        ]
        parts.append(_table("Libraries" if module == "rollick" else "Modules", rows))

    exported = [name for path, name in api.exports.items() if path == f"{module}.{name.name}"]
    for kind, heading in _HEADINGS.items():
        if names := [name for name in exported if name.kind == kind]:
            names.sort(key=lambda name: name.name.lower())
            rows = [(f"{{py:obj}}`~{name.path}`", _summary(name.docstring)) for name in names]
            parts.append(_table(heading, rows))
            documents += [name_document(name) for name in names if name.module == module]
    if exported:
        parts.insert(int(bool(children)), f"\n```{{py:module}} {module}\n```\n")
    listed = "\n".join(f"/{document}" for document in documents)
    caption = ":caption: API\n" if module == "rollick" else ""
    return "".join(parts) + f"\n```{{toctree}}\n:hidden:\n{caption}\n{listed}\n```\n"


def _summary(docstring: str | None) -> str:
    """Return a docstring's first line, with its cross-references as plain code."""
    line = (docstring or "").partition("\n")[0].replace("|", r"\|")
    return re.sub(r":\w+:`(?:~[\w.]+\.)?([^`]+)`", r"`\1`", line)


def _table(heading: str, rows: Sequence[Sequence[str]]) -> str:
    blank, rule = [" "] * len(rows[0]), ["---"] * len(rows[0])
    lines = "\n".join(f"| {' | '.join(row)} |" for row in [blank, rule, *rows])
    return f"\n## {heading}\n\n```{{table}}\n:class: contents-table\n\n{lines}\n```\n"
