"""The project's checks. `python run.py nox` runs the default ones, and `-l` lists them all."""

import nox

# run.py has made the one environment that every session uses.
nox.options.default_venv_backend = "none"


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
def tests(session: nox.Session) -> None:
    """Run the tests on every core. Arguments after `--` go to pytest."""
    session.run("pytest", "--numprocesses=auto", *session.posargs)


@nox.session(default=False)
def learning(session: nox.Session) -> None:
    """Train to known scores with default settings, on three seeds."""
    session.run("pytest", "--numprocesses=auto", "-m", "learning", "-rP", *session.posargs)


@nox.session(default=False)
def benchmarks(session: nox.Session) -> None:
    """Install the peers, and time them beside Rollick. Arguments after `--` choose workloads."""
    session.run("python", "-m", "benchmarks", *session.posargs)
