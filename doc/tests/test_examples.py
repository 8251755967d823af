"""Every example in the manual, the README and the docstrings runs."""

import doctest
import importlib
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from sitegen.public import ROOT, find_modules

import rollick.runtime as rt
from rollick.rl import load_config
from rollick.rl.mlagents import is_mlagents_config, read_options, translate

BLOCK = re.compile(r"^( *)```(python|yaml|sh)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
SOURCE = ROOT / "doc" / "source"
PAGES = [ROOT / "README.md", *sorted(SOURCE.glob("*.md")), *sorted(SOURCE.glob("api/**/*.md"))]


def run_page(page):
    """Run a page's blocks in order, in the working folder.

    Python blocks share a namespace. A YAML block is a config, saved under the name in its opening
    comment if it has one. Of shell blocks, the `rollick` commands run.
    """
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, code = block[2], re.sub(f"(?m)^{block[1]}", "", block[3])
        if language == "python":
            # So that a traceback points at the page's own line.
            padding = "\n" * text.count("\n", 0, block.start(3))
            exec(compile(padding + code, str(page), "exec"), namespace)
        elif language == "yaml":
            named = re.match(r"# (\S+\.yaml)\n", code)
            file = Path(named[1] if named else "example.yaml")
            file.write_text(code, encoding="utf-8")
            if is_mlagents_config(file):
                translate(read_options(file))
            else:
                load_config(file).env_factory()
        else:
            for line in code.replace("\\\n", "").splitlines():
                if command := re.match(r"(?:python run\.py )?rollick (.*)", line):
                    arguments = shlex.split(command[1], comments=True)
                    subprocess.run([sys.executable, "-m", "rollick.cli", *arguments], check=True)


@pytest.fixture(autouse=True)
def fresh_start(tmp_path, monkeypatch):
    """Each page is a program of its own: an empty folder, and no runtime but the one it starts."""
    monkeypatch.chdir(tmp_path)
    rt.shutdown()
    yield
    rt.shutdown()


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text(encoding="utf-8"))],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_a_pages_examples_run(page):
    run_page(page)


@pytest.mark.parametrize(
    "module", [name for name, file in find_modules().items() if b">>> " in file.read_bytes()]
)
def test_a_modules_docstring_examples_give_what_they_show(module):
    failed, attempted = doctest.testmod(importlib.import_module(module), verbose=False)
    assert attempted
    assert not failed


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("python\nassert 1 == 2, 'untrue'", "untrue"),
        ("yaml\nenv: CartPole-v1\nepoch: 4", "Unknown key"),
        ("sh\nrollick fly", "exit status 2"),
    ],
)
def test_a_broken_example_fails(tmp_path, block, message):
    page = tmp_path / "page.md"
    page.write_text(f"# Title\n\n```{block}\n```\n")
    with pytest.raises(Exception, match=message):
        run_page(page)
