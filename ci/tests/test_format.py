import os
import shutil

import pytest

pytestmark = pytest.mark.skipif(
    os.name == "nt" or not shutil.which("ruff"), reason="needs bash, and ruff on PATH"
)


@pytest.fixture
def format_(project, data_file):
    project.write("scripts/format.sh", data_file("scripts/format.sh").read_text())
    project.commit()

    def run(*arguments, **options):
        return project.run("bash", project.root / "scripts/format.sh", *arguments, **options)

    return run


def needs(*tools):
    missing = not all(map(shutil.which, tools))
    return pytest.mark.skipif(missing, reason=f"needs {tools}: `nox -s bazel` runs it")


@pytest.mark.parametrize(
    ("name", "untidy", "tidy"),
    [
        ("a b.py", "x=[ 1 ]\n", "x = [1]\n"),
        pytest.param(
            "BUILD.bazel",
            "filegroup( name='a' )\n",
            'filegroup(name = "a")\n',
            marks=needs("buildifier"),
        ),
        pytest.param(
            "a.sh",
            "#!/bin/sh\necho   a\n",
            "#!/bin/sh\necho a\n",
            marks=needs("shfmt", "shellcheck"),
        ),
    ],
)
def test_changed_files_are_checked_then_formatted(project, format_, name, untidy, tidy):
    project.write(f"old/{name}", untidy)
    project.commit()
    project.git("switch", "--quiet", "--create", "topic")
    project.write(f"committed/{name}", untidy)
    project.commit()
    project.write(f"new/{name}", untidy)
    (project.root / "doc/test_doc.py").unlink()

    def texts():
        return [project.read(f"{folder}/{name}") for folder in ["old", "committed", "new"]]

    format_("--check", status=1)
    assert texts() == [untidy] * 3
    format_()
    assert texts() == [untidy, tidy, tidy]
    format_("--check")
    format_(name, cwd="old")
    assert texts() == [tidy] * 3


@needs("buildifier", "shfmt", "shellcheck")
def test_all_reaches_unchanged_files(project, format_):
    format_("--check")
    assert "libs/core/tests/test_core.py" in format_("--all", "--check", status=1)


def test_an_unknown_option(format_):
    assert "No such file or option: --chekc" in format_("--chekc", status=2)
