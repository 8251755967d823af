"""The tag, on tests that fail on purpose for their first few attempts."""

import sys

import pytest

FILE = "libs/core/tests/test_core.py"
TAG = '@pytest.mark.flaky(reason="a | race")'
PRELUDE = """
import pathlib
import pytest

def attempt(name, failures):
    count = pathlib.Path({folder!r}, name)
    count.write_text(str(made := 1 + int(count.read_text() if count.exists() else 0)))
    assert made > failures, f"attempt {{made}}"
"""


@pytest.fixture
def attempts(project, tmp_path):
    """Give the project's test file `attempt`. Returns the counts, and resets them."""
    (folder := tmp_path / "attempts").mkdir()
    project.write(FILE, PRELUDE.format(folder=str(folder)))

    def take():
        counts = {file.name: int(file.read_text()) for file in folder.iterdir()}
        for name in counts:
            (folder / name).unlink()
        return counts

    take.folder = folder
    return take


def add_test(project, name, failures, tag=TAG):
    project.append(FILE, f"{tag}\ndef test_{name}(): attempt({name!r}, {failures})\n")


@pytest.mark.parametrize("runner", ["pytest", "bazel"])
def test_only_tagged_tests_are_retried_apart_and_reported(project, attempts, runner, request):
    command = ["-m", "ci.run_shards", "--all"]
    if runner == "bazel":
        request.getfixturevalue("bazel")
        project.append(".bazelrc", f"test --sandbox_writable_path={attempts.folder}\n")
        command.append("--bazel")
    add_test(project, "shaky", failures=2)
    add_test(project, "steady", failures=0)

    # The file's own shard is left with nothing to run, which is no failure.
    project.python(*command, "--shard=core")
    assert attempts() == {}

    add_test(project, "untagged", failures=1, tag="")
    project.python(*command, "--shard=core", status=1)
    assert attempts() == {"untagged": 1}

    printed = project.python(*command, "--shard=flaky")
    assert attempts() == {"shaky": 3, "steady": 1}
    report = project.read("build/flaky/report.md")
    assert printed.endswith(report)
    module = "libs.core.tests.test_core"
    assert report.splitlines()[2:] == [
        rf"| {module}::test_shaky | a \| race | 1 | 2 | AssertionError: attempt 2 |",
        rf"| {module}::test_steady | a \| race | 1 | 0 |  |",
    ]

    add_test(project, "broken", failures=99)
    printed = project.python(*command, "--shard=flaky", status=1)
    assert attempts() == {"shaky": 3, "steady": 1, "broken": 3}
    assert r"test_broken | a \| race | 0 | 3 | AssertionError: attempt 3 |" in printed


def test_with_no_tags_the_shard_passes_and_says_so(project):
    assert project.python("-m", "ci.run_shards", "--all", "--shard=flaky") == "No flaky tests.\n"


def test_each_attempt_gets_fresh_fixtures_in_worker_processes_too(project, attempts):
    project.append(FILE, "@pytest.fixture\ndef fresh(): attempt('setup', 1); return []\n")
    body = "fresh.append(1); attempt('call', 1); assert fresh == [1]"
    project.append(FILE, f"{TAG}\ndef test_it(fresh): {body}\n")
    assert "1 passed" in project.python("-m", "pytest", "-n1", "--junitxml=build/a.xml", FILE)
    assert attempts() == {"setup": 3, "call": 2}
    assert "| 1 | 2 |" in project.python("-m", "ci.flaky.report", "build/a.xml")


def test_a_tag_without_a_reason_fails_in_the_ordinary_shard(project, attempts):
    arguments = ["", "()", "(3)", "(reason=' ')", "(reason=None)", "(reason='x', reruns=9)"]
    for index, given in enumerate(arguments):
        add_test(project, f"bad_{index}", failures=0, tag=f"@pytest.mark.flaky{given}")
    printed = project.python("-m", "pytest", "--flaky=exclude", FILE, status=1)
    assert f"{len(arguments)} errors" in printed
    assert 'Write the tag as @pytest.mark.flaky(reason="why it fails")' in printed
    assert attempts() == {}


def test_a_tag_that_the_flaky_shard_would_miss_fails(project, attempts):
    add_test(project, "hidden", failures=0, tag="@getattr(pytest.mark, 'flaky')(reason='x')")
    printed = project.python("-m", "pytest", "--flaky=exclude", FILE, status=1)
    assert "in the test's own file" in printed


def test_repeating_finds_an_untagged_flaky_test(project, attempts):
    command = [sys.executable, "-m", "ci.flaky.repeat", "--times=2", FILE]
    add_test(project, "tagged", failures=1)
    add_test(project, "sound", failures=0, tag="")
    assert "test_sound" not in project.run(*command)
    assert attempts() == {"tagged": 2, "sound": 2}
    add_test(project, "culprit", failures=1, tag="")
    assert "test_culprit | NOT TAGGED | 1 | 1 |" in project.run(*command, status=1)


def test_a_retry_sets_up_a_failed_module_fixture_and_a_class_anew(project, attempts):
    project.append(
        FILE,
        "@pytest.fixture(scope='module')\n"
        "def server(): attempt('server', 1)\n"
        "class TestServer:\n"
        f"    {TAG}\n"
        "    def test_it(self, server):\n"
        "        assert not vars(self)\n"
        "        self.used = True\n"
        "        attempt('body', 1)\n"
        "def test_next(server): assert server is None\n",
    )
    project.python("-m", "pytest", FILE)
    assert attempts() == {"server": 2, "body": 2}
