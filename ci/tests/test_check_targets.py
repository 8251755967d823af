import pytest

from ci.check_targets import find_problems
from ci.repository import Snapshot

BUILD = "libs/learn/BUILD.bazel"
DQN = "libs/learn/src/rollick/learn/dqn.py"
PPO = "libs/learn/src/rollick/learn/ppo.py"


def only_problem(project):
    (problem,) = find_problems(Snapshot(project.root))
    return problem


def test_the_command_passes_a_sound_project_and_fails_a_faulty_one(project):
    project.append(DQN, "import os, numpy.linalg, PIL, far_away")
    assert project.python("-m", "ci.check_targets") == ""
    project.write("libs/core/tests/test_new.py", "")
    printed = project.python("-m", "ci.check_targets", status=1)
    assert printed == "libs/core/tests/test_new.py: no py_test has it in `srcs`\n"


@pytest.mark.parametrize(
    ("code", "needed"),
    [
        ("import rollick.core", "//libs/core:core"),
        ("from rollick import core", "//libs/core:core"),
        ("def f(): from rollick.core import ONE", "//libs/core:core"),
        ("if TYPE_CHECKING: from rollick.core import ONE", "//libs/core:core"),
        ("from . import ppo", "//libs/learn:ppo"),
        ("from ..core import ONE", "//libs/core:core"),
        ("from rollick.learn import PPO", "//libs/learn:ppo"),
        ("from rollick.learn import *", "//libs/learn:ppo"),
        ("import rollick.learn as learn", "//libs/learn:ppo"),
    ],
)
def test_an_undeclared_import(project, code, needed):
    project.append(DQN, code)
    problem = only_problem(project)
    assert problem.startswith(f"{DQN}:3: imports rollick.")
    assert problem.endswith(f"so //libs/learn:dqn needs {needed} in `deps`")


def test_a_conftest_or_a_helper_beside_a_test_must_be_declared(project):
    project.write("libs/core/tests/conftest.py", "")
    assert "pytest loads libs/core/tests/conftest.py" in only_problem(project)
    (project.root / "libs/core/tests/conftest.py").rename(project.root / "libs/core/tests/aid.py")
    project.append("libs/core/tests/test_core.py", "import aid")
    assert "imports aid, which no py_library has" in only_problem(project)


def test_a_dependency_of_a_dependency_is_not_declared(project):
    project.append("libs/learn/tests/test_ppo.py", "import rollick.core")
    assert "//libs/learn:test_ppo needs //libs/core:core" in only_problem(project)


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        (PPO, "import rollick.core._spare", "private to //libs/core"),
        (PPO, "import pytest", "imports pytest, which pyproject.toml lacks"),
        (PPO, "def (", f"{PPO}:1: invalid syntax"),
        ("libs/learn/src/rollick/learn/sac.py", "", "sac.py: no target that //:wheel depends on"),
    ],
)
def test_faults_in_source(project, path, text, expected):
    project.write(path, text)
    assert expected in only_problem(project)


@pytest.mark.parametrize(
    ("path", "old", "new", "expected"),
    [
        (BUILD, 'deps = [":dqn"]', 'deps = [":dqm"]', "//libs/learn:dqm, which does not exist"),
        (BUILD, 'deps = [":package"]', 'deps = [":learn"]', "form a cycle"),
        (BUILD, 'deps = [":package"]', "deps = []", "test_dqn: uses the package of"),
        (BUILD, 'tags = ["manual"]', "flaky = True", "tag the test, not its target"),
        (BUILD, "py_test(", "py_tset(", f"{BUILD} cannot be read"),
    ],
)
def test_faults_in_build_files(project, path, old, new, expected):
    project.replace(path, old, new)
    assert expected in only_problem(project)


def test_a_library_left_out_of_the_wheel(project):
    project.replace("pyproject.toml", '"libs/core/src/rollick", ', "")
    problems = find_problems(Snapshot(project.root))
    assert [one.split(": ")[1] for one in problems] == 2 * [
        "is outside the wheel's `packages` in pyproject.toml"
    ]
