import json

import pytest

from ci.selection import affected_shards

CORE, DOC = "//libs/core:test_core", "//doc:test_doc"
DQN, PPO = "//libs/learn:test_dqn", "//libs/learn:test_ppo"
EVERYTHING = {"core": [CORE], "doc": [DOC], "learn": [DQN, PPO]}
CORE_AND_USERS = {"core": [CORE], "learn": [PPO]}
SPARE = "libs/core/src/rollick/core/_spare.py"
LEARN = "libs/learn/src/rollick/learn"
SCRIPT = "ci/determine_tests_to_run.py"


def selected(project, revisions="HEAD"):
    return {shard.name: list(shard.reasons) for shard in affected_shards(project.root, revisions)}


def test_no_change_selects_nothing(project):
    project.write("build/ignored.txt", "")
    assert selected(project) == {}
    assert project.python(SCRIPT) == ""
    assert json.loads(project.python(SCRIPT, "--json")) == {"include": []}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (f"{LEARN}/dqn.py", {"learn": [DQN]}),
        (f"{LEARN}/__init__.py", {"learn": [DQN, PPO]}),
        (SPARE, CORE_AND_USERS),
        ("libs/core/tests/test_core.py", {"core": [CORE]}),
        ("libs/learn/tests/test_long.py", {}),
        ("doc/source/guide/index.md", {"doc": [DOC]}),
        ("README.md", {"doc": [DOC]}),
        ("libs/core/BUILD.bazel", CORE_AND_USERS),
        ("BUILD.bazel", EVERYTHING),
        ("tools/python.bzl", EVERYTHING),
        ("WORKSPACE", EVERYTHING),
        ("pyproject.toml", EVERYTHING),
    ],
)
def test_an_edit_selects_the_same_uncommitted_and_committed(project, path, expected):
    project.append(path)
    assert selected(project) == expected
    project.commit()
    assert selected(project, "HEAD~1") == selected(project, "HEAD~1..HEAD") == expected


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (f"{LEARN}/dqn_extra.py", {"learn": [DQN]}),
        ("doc/source/naïve page.md", {"doc": [DOC]}),
        ("doc/source/draft.tmp", EVERYTHING),
        ("mystery.txt", EVERYTHING),
        ("doc/source/guide/BUILD.bazel", EVERYTHING),
    ],
)
def test_a_new_file(project, path, expected):
    project.write(path, "")
    assert selected(project) == expected


def test_a_deleted_file_selects_what_used_it(project):
    (project.root / SPARE).unlink()
    assert selected(project) == CORE_AND_USERS
    project.commit()
    assert selected(project, "HEAD~1..") == CORE_AND_USERS
    assert f"{SPARE} was removed" in project.python(SCRIPT, "--explain", "HEAD~1")


def test_a_deleted_test_is_not_selected(project):
    (project.root / "libs/core/tests/test_core.py").unlink()
    project.replace("libs/core/BUILD.bazel", "py_test(name", "# py_test(name")
    assert selected(project) == {"learn": [PPO]}


def test_a_rename_selects_both_sides(project):
    project.git("mv", SPARE, f"{LEARN}/dqn_spare.py")
    project.commit()
    assert selected(project, "HEAD~1") == {"core": [CORE], "learn": [DQN, PPO]}


def test_the_graph_is_whatever_the_build_files_say(project):
    project.replace("libs/learn/BUILD.bazel", ', "//libs/core"', "")
    project.commit()
    project.append(SPARE)
    assert selected(project) == {"core": [CORE]}


def test_ranges_mean_what_they_mean_to_git(project):
    project.git("branch", "topic")
    project.append("README.md")
    project.commit()
    project.git("switch", "--quiet", "topic")
    project.append(f"{LEARN}/dqn.py")
    project.commit()
    project.append("libs/core/tests/test_core.py")
    assert selected(project, "main...topic") == {"learn": [DQN]}
    assert selected(project, "main..topic") == {"doc": [DOC], "learn": [DQN]}
    assert selected(project, "main") == {"core": [CORE], "learn": [DQN]}


@pytest.mark.parametrize("revisions", ["HEAD~1", "0" * 40, "", "typo..HEAD", "--output=x"])
def test_a_missing_commit_selects_everything(project, revisions):
    assert selected(project, revisions) == EVERYTHING


def test_a_shallow_clone_selects_everything_beyond_its_history(project):
    for _ in range(2):
        project.append("README.md")
        project.commit()
    project.git("clone", "--quiet", "--depth=2", project.root.as_uri(), "../shallow")
    project.root = project.root.with_name("shallow")
    assert selected(project, "HEAD~1") == {"doc": [DOC]}
    assert selected(project, "HEAD~2") == EVERYTHING
    assert "this clone has no commit 'HEAD~2'" in project.python(SCRIPT, "--explain", "HEAD~2")


def test_unrelated_histories_select_everything(project):
    project.git("checkout", "--quiet", "--orphan", "other")
    project.append("README.md")
    project.commit()
    assert selected(project, "main") == EVERYTHING


@pytest.mark.parametrize("text", ["py_test(", "cc_library(name = 'x')"])
def test_an_unreadable_build_file_selects_the_whole_workspace(project, text):
    project.append("doc/BUILD.bazel", text)
    assert selected(project) == {"all": ["//..."], "flaky": ["//..."]}


def test_only_a_real_tag_puts_a_target_in_the_flaky_shard(project):
    project.append("libs/learn/tests/test_dqn.py", "# pytest.mark.flaky")
    project.append("libs/learn/tests/test_ppo.py", "pytestmark = pytest.mark.flaky(reason='x')")
    assert selected(project) == {"learn": [DQN, PPO], "flaky": [PPO]}


def test_the_three_forms_from_any_folder_with_no_packages(project):
    project.append(SPARE)

    def printed(*flags):
        return project.python("-S", f"../{SCRIPT}", *flags, cwd="libs")

    reason = f"{SPARE} changed (in //libs/core:core)"
    assert printed() == "core\nlearn\n"
    assert printed("--explain") == f"core\n  {reason}\n    {CORE}\nlearn\n  {reason}\n    {PPO}\n"
    assert json.loads(printed("--json"))["include"] == [
        {"shard": "core", "targets": [CORE], "reasons": [reason]},
        {"shard": "learn", "targets": [PPO], "reasons": [reason]},
    ]


def test_the_selection_is_run_and_a_failure_names_its_shard(project):
    project.write(f"{LEARN}/dqn.py", "DQN = 3\n")
    printed = project.python("-m", "ci.run_shards", status=1)
    assert "1 failed in" in printed
    assert "Failed shards: learn" in printed
    assert "core, doc, flaky, learn" in project.python("-m", "ci.run_shards", "--shard=x", status=2)
