"""The Sphinx extension that adds everything generated to the written pages."""

import functools
from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.environment import BuildEnvironment
from sphinx.util import logging

from sitegen import specimen
from sitegen.command_reference import command_reference
from sitegen.config_reference import config_reference
from sitegen.flow import Flow
from sitegen.hints import HintFormatter, public_module
from sitegen.module_pages import contents, default_overview, module_document, name_document
from sitegen.name_pages import name_page
from sitegen.public import Api, Name, members

_MARKERS = {
    "<!-- generated: commands -->": command_reference,
    "<!-- generated: config keys -->": config_reference,
}


def setup(app: Sphinx) -> dict[str, bool]:
    """Register with Sphinx."""
    api = Api()
    app.add_config_value("module_order", [], "env")
    app.add_directive("flow", Flow)
    app.connect("config-inited", functools.partial(_format_hints, api))
    if "specimens" in app.tags:
        app.connect("builder-inited", _write_specimens)
    else:
        app.connect("builder-inited", functools.partial(_write_pages, api))
        app.connect("source-read", functools.partial(_complete_page, api))
    app.connect("object-description-transform", _put_raises_last)
    app.connect("missing-reference", functools.partial(_follow_export, api))
    return {"parallel_read_safe": True, "parallel_write_safe": True}


def _format_hints(api: Api, app: Sphinx, config: Config) -> None:
    config.typehints_formatter = HintFormatter(api)
    config.typehints_fixup_module_name = public_module


def _write_pages(api: Api, app: Sphinx) -> None:
    for problem in api.problems():
        logging.getLogger(__name__).warning(problem)
    pages = {f"{name_document(name)}.rst": name_page(name, app.config) for name in api.names}
    for module in api.modules:
        if not api.overview(module).is_file():
            pages[f"{module_document(api, module)}.md"] = default_overview(module)
    for name, text in pages.items():
        file = Path(app.srcdir, name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
    # For the check of the HTML, which runs where the libraries cannot be imported.
    paths = [name.path for name in api.names]
    paths += [f"{name.path}.{label}" for name in api.names for label in members(name.value)]
    Path(app.doctreedir, "public-names.txt").write_text("\n".join(paths), encoding="utf-8")


def _write_specimens(app: Sphinx) -> None:
    for value in (specimen.function, specimen.postponed, specimen.Class):
        name = Name(specimen.__name__, value.__name__, value, value.__doc__)
        text = f":orphan:\n\n{name_page(name, app.config)}"
        Path(app.srcdir, f"{name.name}-hints.rst").write_text(text, encoding="utf-8")


def _complete_page(api: Api, app: Sphinx, document: str, source: list[str]) -> None:
    for marker, generate in _MARKERS.items():
        if f"\n{marker}\n" in source[0]:
            source[0] = source[0].replace(marker, generate())
    modules = {module_document(api, module): module for module in api.modules}
    if module := (modules | {"index": "rollick"}).get(document):
        # So that an overview can use its module's short names.
        title, _, rest = source[0].partition("\n")
        current = f"```{{py:currentmodule}} {module}\n```"
        source[0] = f"{title}\n{current}\n{rest}{contents(api, module, app.config.module_order)}"


def _put_raises_last(app: Sphinx, domain: str, kind: str, content: nodes.Element) -> None:
    """The hints' extension adds arguments that have no description after "Raises"."""
    for fields in content.children:
        if isinstance(fields, nodes.field_list):
            fields.children.sort(key=lambda field: field[0].astext().startswith("raises"))


def _follow_export(
    api: Api, app: Sphinx, env: BuildEnvironment, node: addnodes.pending_xref, text: nodes.Element
) -> nodes.reference | None:
    """Resolve a reference by a second export, or to a field, which its class's page describes."""
    if node["refdomain"] != "py":
        return None
    module, owner, target = node.get("py:module"), node.get("py:class"), node["reftarget"]
    for path in (target, f"{module}.{target}", f"{module}.{owner}.{target}"):
        outer, _, member = path.rpartition(".")
        if path in api.exports:
            found = api.exports[path].path
        elif name := api.exports.get(outer):
            value = name.value
            fields = getattr(value, "__dataclass_fields__", getattr(value, "model_fields", {}))
            found = name.path if member in fields else f"{name.path}.{member}"
        else:
            continue
        domain = env.domains.python_domain
        if link := domain.resolve_xref(env, node["refdoc"], app.builder, "obj", found, node, text):
            return link
    return None
