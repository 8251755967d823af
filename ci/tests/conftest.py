"""A throwaway git repository, with this project's own rules and tooling around toy libraries."""

import os
import shutil
import subprocess
import sys
from textwrap import dedent

import pytest

from ci import toolchain

TOOLING = [
    ".bazelrc",
    ".bazelversion",
    "WORKSPACE",
    "conftest.py",
    "tools/python.bzl",
    "tools/sitecustomize.py",
]
LOAD = 'load("//tools:python.bzl", "py_library", "py_test", "py_wheel")\n'
PUBLIC = LOAD + 'package(default_visibility = ["//visibility:public"])\n'

TOY = {
    ".gitignore": ".bazel/\n.hypothesis/\n.pytest_cache/\n__pycache__/\nbuild/\n",
    "README.md": "# Toy\n",
    "pyproject.toml": """
        [build-system]
        requires = ["hatchling"]
        build-backend = "hatchling.build"
        [project]
        name = "toy"
        version = "1"
        dependencies = ["NumPy>=1", "pillow"]
        optional-dependencies = {far = ["far-away>=1"], dev = ["pytest"]}
        [tool.hatch.build.targets.wheel]
        packages = ["libs/core/src/rollick", "libs/learn/src/rollick"]
        [tool.pytest.ini_options]
        addopts = "--import-mode=importlib --strict-markers -p ci.flaky.plugin"
        pythonpath = [".", "libs/core/src", "libs/learn/src"]
    """,
    "BUILD.bazel": PUBLIC
    + dedent("""
        exports_files(["README.md"])
        py_wheel(name = "wheel", data = ["pyproject.toml"], deps = ["//libs/core", "//libs/learn"])
        py_library(
            name = "test_support",
            srcs = ["conftest.py", "//tools:sitecustomize.py"],
            data = ["pyproject.toml"],
            deps = ["//ci"],
        )
    """),
    "tools/BUILD.bazel": 'exports_files(["sitecustomize.py"])',
    "ci/BUILD.bazel": PUBLIC + 'py_library(name = "ci", srcs = glob(["**/*.py"]))',
    "doc/BUILD.bazel": LOAD
    + dedent("""
        py_test(
            name = "test_doc",
            srcs = ["test_doc.py"],
            data = glob(["source/**"], exclude = ["source/*.tmp"]) + ["//:README.md"],
        )
    """),
    "doc/source/guide/index.md": "# Guide\n",
    "doc/test_doc.py": """
        def test_doc(data_file):
            assert data_file("doc/source/guide/index.md").read_text().startswith("# ")
    """,
    "libs/core/BUILD.bazel": PUBLIC
    + dedent("""
        py_library(name = "core", srcs = glob(["src/**/*.py"]))
        py_test(name = "test_core", srcs = ["tests/test_core.py"], deps = [":core"])
    """),
    "libs/core/src/rollick/core/__init__.py": "ONE = 1\n",
    "libs/core/src/rollick/core/_spare.py": "SPARE = 'a line long enough to be followed'\n",
    "libs/core/tests/test_core.py": "from rollick.core import ONE\ndef test(): assert ONE == 1\n",
    "libs/learn/BUILD.bazel": PUBLIC
    + dedent("""
        py_library(name = "learn", deps = [":dqn", ":ppo"])
        py_library(name = "package", srcs = ["src/rollick/learn/__init__.py"])
        py_library(name = "dqn", srcs = glob(["src/**/dqn*.py"]), deps = [":package"])
        py_library(name = "ppo", srcs = glob(["src/**/ppo.py"]), deps = [":package", "//libs/core"])
        py_test(name = "test_dqn", srcs = ["tests/test_dqn.py"], deps = [":dqn"])
        py_test(name = "test_ppo", srcs = ["tests/test_ppo.py"], deps = [":ppo"])
        py_test(name = "long", srcs = ["tests/test_long.py"], deps = [":learn"], tags = ["manual"])
    """),
    "libs/learn/src/rollick/learn/__init__.py": """
        from importlib import import_module
        from typing import TYPE_CHECKING
        if TYPE_CHECKING:
            from rollick.learn.dqn import DQN
            from rollick.learn.ppo import PPO
        def __getattr__(name):
            if name not in ("DQN", "PPO"):
                raise AttributeError(name)
            return getattr(import_module(f"{__name__}.{name.lower()}"), name)
    """,
    "libs/learn/src/rollick/learn/dqn.py": "DQN = 2\n",
    "libs/learn/src/rollick/learn/ppo.py": "from rollick.core import ONE as PPO\n",
    "libs/learn/tests/test_dqn.py": "from rollick.learn import DQN\ndef test(): assert DQN == 2\n",
    "libs/learn/tests/test_ppo.py": "from rollick.learn import PPO\ndef test(): assert PPO == 1\n",
    "libs/learn/tests/test_long.py": "from rollick.learn import DQN, PPO\n",
}


class Project:
    def __init__(self, root):
        self.root = root
        # Neither the user's git settings nor the Bazel that runs this test may reach the project.
        outer = ("GIT_", "PYTEST_", "PYTHONPATH", "RUNFILES_", "TEST_", "TESTBRIDGE_")
        self.env = {key: value for key, value in os.environ.items() if not key.startswith(outer)}
        self.env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(dedent(text), "utf-8")

    def read(self, path):
        return (self.root / path).read_text("utf-8")

    def append(self, path, text="# more\n"):
        self.write(path, self.read(path) + "\n" + text)

    def replace(self, path, old, new):
        assert old in self.read(path)
        self.write(path, self.read(path).replace(old, new))

    def run(self, *command, status=0, cwd="."):
        """Return all that a command prints."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
        done = subprocess.run(command, cwd=self.root / cwd, env=self.env, **pipes)
        assert done.returncode == status, done.stdout
        return done.stdout

    def python(self, *arguments, **options):
        return self.run(sys.executable, *arguments, **options)

    def git(self, *arguments):
        return self.run("git", "-c", "user.name=T", "-c", "user.email=t@example.org", *arguments)

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message=Change")


@pytest.fixture
def project(tmp_path, data_file):
    project = Project(tmp_path / "toy")
    for path, text in TOY.items():
        project.write(path, text)
    for path in TOOLING:
        project.write(path, data_file(path).read_text("utf-8"))
    skipped = shutil.ignore_patterns("tests", "__pycache__", "BUILD.bazel", "*.sh")
    tooling = data_file("ci/__init__.py").parent
    shutil.copytree(tooling, project.root / "ci", ignore=skipped, dirs_exist_ok=True)
    project.git("init", "--quiet", "--initial-branch=main")
    project.commit()
    return project


@pytest.fixture(scope="session")
def bazel_home(tmp_path_factory):
    if sys.platform != "linux" or not toolchain.is_on_path("bazel"):
        pytest.skip("needs Bazel: `nox -s bazel` runs it")
    return tmp_path_factory.mktemp("bazel")


@pytest.fixture
def bazel(bazel_home, project):
    """Run Bazel in the project, and stop its server afterwards."""
    project.append(".bazelrc", f"startup --output_base={bazel_home / project.root.parent.name}\n")
    # Only Bazel may say what is importable.
    project.replace("pyproject.toml", ', "libs/core/src", "libs/learn/src"]', "]")
    project.commit()
    project.env.setdefault("HOME", str(bazel_home))

    def run(*arguments, **options):
        return project.python("-m", "ci.toolchain", "bazel", *arguments, **options)

    yield run
    run("shutdown")
