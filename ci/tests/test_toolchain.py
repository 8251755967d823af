import pytest


@pytest.mark.parametrize(("tool", "version"), [("bazel", "7.7.1"), ("buildifier", "8.5.1")])
def test_without_micromamba_it_says_how_to_get_the_tool(project, tool, version):
    project.env["PATH"] = str(project.root)
    project.env.pop("MAMBA_EXE", None)
    printed = project.python("-m", "ci.toolchain", tool, "--version", status=1)
    assert printed.startswith(f"This needs {tool} {version}. Install micromamba")
    assert "or put it on PATH yourself: https://" in printed
