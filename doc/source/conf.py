"""Sphinx's settings. `nox -s docs` builds the site and checks it."""

import sys
import tomllib
import warnings
from pathlib import Path

_HERE = Path(__file__).parent
sys.path.insert(0, str(_HERE.parent))

from sitegen import inventories, public, stand_ins  # noqa: E402

sys.path[:0] = map(str, public.source_folders())
# Whatever else a library imports as it loads must be in doc/requirements.txt.
stand_ins.install(
    [
        "PIL",
        "cloudpickle",
        "filelock",
        "grpc",
        "gymnasium",
        "onnx",
        "onnxruntime",
        "pettingzoo",
        "psutil",
        "ray",
        "ruamel",
        "safetensors",
        "tensorboardX",
        "torch",
    ]
)

project = html_title = "Rollick"
release = tomllib.loads((public.ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.intersphinx",
    "sphinx.ext.napoleon",  # Before the hints' extension, which reads what it writes.
    "sphinx_autodoc_typehints",
    "sphinx_copybutton",
    "sitegen.extension",
]

# The sidebar's order. Modules that are not listed follow by name, and absent ones are passed over.
module_order = [
    "rollick.rl",
    "rollick.envs",
    "rollick.runtime",
    "rollick.streaming",
    "rollick.rl.trainer",
    "rollick.rl.execution",
    "rollick.rl.evaluation",
    "rollick.rl.models",
    "rollick.rl.offline",
    "rollick.rl.exploration",
    "rollick.rl.rewards",
    "rollick.rl.policy",
    "rollick.rl.algorithms",
]

intersphinx_mapping = {
    "python": ("https://docs.python.org/3/", str(_HERE / "_inventory" / "python.inv")),
    **inventories.intersphinx_mapping(
        _HERE / "_inventory" / "links.toml", public.ROOT / "build" / "inventories"
    ),
}

autodoc_preserve_defaults = True
always_document_param_types = True
typehints_document_rtype_none = False
napoleon_attr_annotations = False
toc_object_entries_show_parents = "hide"
add_function_parentheses = False
# So that the Markdown of a config key's description reads the same on its class's page.
default_role = "literal"
# The hints' extension takes functions as settings, which Sphinx cannot cache.
suppress_warnings = ["config.cache"]
# Its last release for Python 3.11 makes a call that Sphinx 10 will remove, once for each hint.
warnings.filterwarnings("ignore", module=r"sphinx_autodoc_typehints\.", message=".*is deprecated")

myst_enable_extensions = ["attrs_inline"]
myst_heading_anchors = 3

html_theme = "furo"
html_static_path = ["_static"]
html_css_files = ["rollick.css"]
html_copy_source = html_show_copyright = False
copybutton_exclude = ".linenos, .gp, .go"
