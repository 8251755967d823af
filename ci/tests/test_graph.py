"""Real Bazel agrees with our reading of its files, and the rules do what they say."""

import re
import zipfile

from ci.build_files import path_of
from ci.graph import Graph
from ci.repository import Snapshot


def test_macros_and_filegroups_are_read(project):
    project.write(
        "tools/suite.bzl",
        """
        load(":python.bzl", "py_test")
        def suite(name):
            native.filegroup(name = name, srcs = native.glob(["*.txt"]))
            py_test(name = name + "_test", data = [name])
        """,
    )
    project.write("extra/BUILD.bazel", 'load("//tools:suite.bzl", "suite")\nsuite("texts")')
    project.write("extra/a.txt", "")
    project.write("extra/deeper/b.txt", "")
    graph = Graph(Snapshot(project.root))
    texts, support = graph.needs(graph.targets["//extra:texts_test"])
    assert (graph.files(texts), support.label) == (["extra/a.txt"], "//:test_support")


def test_the_graph_and_the_rules_under_bazel(project, bazel):
    graph = Graph(Snapshot(project.root))
    for test in graph.of_rule("py_test"):
        printed = bazel("query", f"deps({test.label})")
        labels = set(re.findall(r"^//\S+$", printed, re.MULTILINE))
        closure = graph.closure(test)
        assert labels & graph.targets.keys() == {one.label for one in closure}
        files = {path for one in closure for path in graph.files(one)}
        assert {path_of(label) for label in labels - graph.targets.keys()} == files

    bazel("build", "//...")
    with zipfile.ZipFile(project.root / ".bazel/bin/wheel/toy-1-py2.py3-none-any.whl") as wheel:
        assert wheel.read("rollick/learn/dqn.py") == b"DQN = 2\n"
    assert "4 tests pass" in bazel("test", "//...")

    # The real rollick.envs is installed, and the README exists. Neither is declared.
    project.append("libs/core/tests/test_core.py", "import rollick.envs")
    project.append("libs/learn/tests/test_dqn.py", "def test_x(data_file): data_file('README.md')")
    printed = bazel("test", "//...", status=3)
    assert "No module named 'rollick.envs'" in printed
    assert "README.md is missing, or is not in this test target's `data`" in printed
