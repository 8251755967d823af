"""Every public name has a docstring and a page, and the references match the product."""

import json
import re
import subprocess
import sys

from sitegen.command_reference import command_reference
from sitegen.config_reference import config_reference
from sitegen.public import ROOT, Api

from rollick.rl.algorithms import ALGORITHMS

CARELESS_PACKAGE = '''
from dataclasses import dataclass
from careless.lib._inner import DESCRIBED, LIMIT

__all__ = ["DESCRIBED", "LIMIT", "Child", "Parent", "Row", "function"]

class Parent:
    """Described."""
    def method(self): ...
    def _private(self): ...

class Child(Parent): ...

@dataclass
class Row:
    size: int

def function(): ...
'''


def test_every_public_name_has_a_docstring_and_a_page():
    api = Api()
    assert list(api.problems()) == []
    assert api.exports["rollick.rl.Policy"].path == "rollick.rl.policy.Policy"
    assert {"rollick.cli", "rollick.envs.testing", "rollick.rl.models"} <= set(api.modules)


def test_what_a_new_library_lacks_is_reported(tmp_path, monkeypatch):
    files = {
        "libs/lib/src/careless/lib/__init__.py": CARELESS_PACKAGE,
        "libs/lib/src/careless/lib/_inner.py": 'LIMIT = 1\nDESCRIBED = 2\n"""Described."""\n',
        "libs/lib/src/careless/lib/extra.py": 'def forgotten():\n    """Described."""\n',
        "libs/lib/src/careless/lib/group/__init__.py": "",
        "doc/source/api/lib/group.md": "# Group\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path / "libs/lib/src")
    assert set(Api(tmp_path).problems()) == {
        "careless.lib.LIMIT has no docstring.",
        "careless.lib.Child has no docstring.",
        "careless.lib.Parent.method has no docstring.",
        "careless.lib.Row has no docstring.",
        "careless.lib.function has no docstring.",
        "careless.lib.extra.forgotten is in no __all__, so it has no page.",
        "careless.lib has no page. Write its overview in doc/source/api/lib.md.",
        "doc/source/api/lib/group.md has no Python example.",
    }


def test_the_config_reference_has_every_key():
    listed = set(re.findall(r"^\| `([\w.]+)`", config_reference(), re.MULTILINE))
    for algorithm in ALGORITHMS.values():
        assert {key.split(".")[0] for key in listed} >= algorithm.config_class.model_fields.keys()
    assert listed >= {"model.custom", "start", "curve"}
    assert "| `model.memory_size` | `64` |" in config_reference()


def test_the_command_reference_has_the_commands_and_their_flags():
    reference = command_reference()
    assert "rollick export RUN --out FILE [OPTIONS]" in reference
    assert "| `--stop-return R` | Stop once the last 20 episodes average R. |" in reference


def test_the_manual_lists_the_keys_that_json_output_has(tmp_path):
    manual = (ROOT / "doc/source/command-line.md").read_text(encoding="utf-8")
    commands = {"train": ["CartPole-v1", "--steps=1", "--out=run"], "eval": ["run"]}
    for name, arguments in commands.items():
        command = [sys.executable, "-m", "rollick.cli", name, *arguments, "--json"]
        output = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout
        table = manual.partition(f"| Key of `{name}` |")[2].partition("\n\n")[0]
        first_cells = " ".join(re.findall(r"^\|([^|]+)\|", table, re.MULTILINE))
        assert set(re.findall(r"`(\w+)`", first_cells)) == set(json.loads(output))
