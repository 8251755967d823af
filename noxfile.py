"""The project's checks. `python run.py nox` runs the default ones, and `-l` lists them all."""

import os

import nox

# run.py has made the one environment that every session but `docs` uses.
nox.options.default_venv_backend = "none"

TOOL = ("python", "-m", "ci.toolchain")
SHARDS = ("python", "-m", "ci.run_shards")
ISOLATED = ("scripts/loopback-only.sh", "pytest")


@nox.session
def lint(session: nox.Session) -> None:
    """Check all code, tests included, with ruff."""
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def types(session: nox.Session) -> None:
    """Check the source's types with mypy."""
    session.run("mypy", "--strict")


@nox.session
def targets(session: nox.Session) -> None:
    """Check that the Bazel targets declare every import and test file. Needs no Bazel."""
    session.run("python", "-m", "ci.check_targets")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests not tagged flaky, on every core. Arguments after `--` go to pytest."""
    session.run("pytest", "--numprocesses=auto", "--flaky=exclude", *session.posargs)


@nox.session
def flaky(session: nox.Session) -> None:
    """Run the tests tagged flaky, and report on them. `-- --bazel` runs them under Bazel."""
    bazel = ["--bazel"] if "--bazel" in session.posargs else []
    session.run(*SHARDS, "--all", "--shard=flaky", *bazel)


@nox.session(default=False)
def affected(session: nox.Session) -> None:
    """Select the tests that a change affects, and run them: `-- [--bazel] [RANGE]`."""
    session.run(*SHARDS, *session.posargs)


@nox.session(default=False)
def repeat(session: nox.Session) -> None:
    """Repeat tests to find flaky ones: `-- [--times N] [pytest's arguments]`."""
    session.run("python", "-m", "ci.flaky.repeat", "--numprocesses=auto", *session.posargs)


@nox.session(default=False)
def bazel(session: nox.Session) -> None:
    """Install Bazel and buildifier, then build and test all, or run the command after `--`."""
    for command in (
        [session.posargs] if session.posargs else [["build", "//..."], ["test", "//..."]]
    ):
        session.run(*TOOL, "bazel", *command)


@nox.session(default=False)
def style(session: nox.Session) -> None:
    """Check the format of Python, Bazel and shell files, and the GitHub workflows."""
    session.run("bash", "scripts/format.sh", "--all", "--check", external=True)
    session.run(*TOOL, "actionlint")


@nox.session(default=False, venv_backend="venv", reuse_venv=True)
def docs(session: nox.Session) -> None:
    """Build and check the site in build/site, in a light environment of its own."""
    session.install("--quiet", "-r", "doc/requirements.txt")
    session.run("python", "doc/build.py", *session.posargs)


@nox.session(default=False)
def learning(session: nox.Session) -> None:
    """Train to known scores with default settings, on three seeds."""
    session.run("pytest", "--numprocesses=auto", "-m", "learning", "-rP", *session.posargs)


@nox.session(default=False)
def matrix(session: nox.Session) -> None:
    """Take every algorithm through every space, memory and mask that it supports."""
    tests = "libs/rl/tests/test_matrix.py", "libs/rl/tests/test_teams.py"
    session.run("pytest", "--numprocesses=auto", "-m", "not learning", *tests, *session.posargs)


@nox.session(default=False)
def chaos(session: nox.Session) -> None:
    """Kill processes at random moments, and check that nothing is lost or doubled."""
    session.run("pytest", "-m", "chaos", *session.posargs)


@nox.session(default=False)
def ray(session: nox.Session) -> None:
    """Run the tests that start a real Ray cluster, where only loopback exists. Needs Linux."""
    session.run(*ISOLATED, "-m", "ray", *session.posargs, external=True)


@nox.session(default=False)
def s3(session: nox.Session) -> None:
    """Read and write data on a real S3 server, where only loopback exists. Needs Linux."""
    rclone = session.run(*TOOL, "--folder", "rclone", silent=True, stderr=None)
    path = f"{str(rclone).strip()}{os.pathsep}{os.environ['PATH']}"
    session.run(*ISOLATED, "-m", "s3", *session.posargs, env={"PATH": path}, external=True)


@nox.session(default=False)
def peers(session: nox.Session) -> None:
    """Install RLlib, and check that it and Rollick read each other's files. Needs Linux."""
    find = "from benchmarks.peers import python_for; print(python_for('RLlib'))"
    python = str(session.run("python", "-c", find, silent=True, stderr=None)).split()[-1]
    session.run(python, "-m", "pip", "install", "--quiet", "msgpack-numpy==0.4.8", external=True)
    found = {"RLLIB_PYTHON": python}
    session.run(*ISOLATED, "-m", "peers", *session.posargs, env=found, external=True)


@nox.session(default=False)
def mlagents(session: nox.Session) -> None:
    """Install ML-Agents, and hold the Unity bridge and its stand-in to it. Needs Linux."""
    find = "from benchmarks.peers import python_for; print(python_for('ML-Agents'))"
    python = str(session.run("python", "-c", find, silent=True, stderr=None)).split()[-1]
    tests = "libs/envs/tests/unity/test_mlagents.py", "libs/rl/tests/test_unity_peer_models.py"
    found = {"MLAGENTS_PYTHON": python}
    session.run(*ISOLATED, "-m", "peers", *tests, *session.posargs, env=found, external=True)


@nox.session(default=False)
def mlagents_learning(session: nox.Session) -> None:
    """Check that ``rollick mlagents`` learns in as few steps as ML-Agents. Needs Linux."""
    session.run("python", "-m", "benchmarks.mlagents_learning", *session.posargs)


@nox.session(default=False)
def protos(session: nox.Session) -> None:
    """Compile Unity's messages, after a change to their .proto files."""
    session.chdir("libs/envs/src/rollick/envs/unity/_protos")
    protoc = ("python", "-m", "grpc_tools.protoc", "-I.", "--include_imports")
    session.run(*protoc, "-ocompiled.binpb", "views.proto")


@nox.session(default=False)
def benchmarks(session: nox.Session) -> None:
    """Install the peers, and time them beside Rollick. Arguments after `--` choose workloads."""
    session.run("python", "-m", "benchmarks", *session.posargs)
