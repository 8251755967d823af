"""Check that the Bazel files tell the truth about the code. This needs no Bazel."""

import posixpath
import re
import sys
import tomllib
from collections.abc import Iterator
from fnmatch import fnmatchcase
from importlib.metadata import packages_distributions
from pathlib import PurePosixPath

from ci.build_files import BuildError, Target
from ci.graph import Graph
from ci.imports import Modules
from ci.repository import Snapshot, find_root


def find_problems(snapshot: Snapshot) -> list[str]:
    """Return a line for each fault."""
    try:
        graph, modules = Graph(snapshot), Modules(snapshot)
        problems = [
            *_tests_without_targets(graph),
            *_undeclared_imports(graph, modules),
            *_missing_packages(graph, modules),
            *_wheel_faults(graph, modules),
            *_retried_targets(graph),
        ]
    except BuildError as error:
        return [str(error)]
    except SyntaxError as error:
        return [f"{error.filename}:{error.lineno}: {error.msg}"]
    return sorted(set(problems))


def _tests_without_targets(graph: Graph) -> Iterator[str]:
    tested = {path for test in graph.of_rule("py_test") for path in graph.sources(test)}
    for path in graph.snapshot.files - tested:
        if re.fullmatch(r"test_.*\.py|.*_test\.py", posixpath.basename(path)):
            yield f"{path}: no py_test has it in `srcs`"


def _undeclared_imports(graph: Graph, modules: Modules) -> Iterator[str]:
    libraries = graph.of_rule("py_library")
    owners = {path: library for library in libraries for path in graph.sources(library)}
    for target in libraries + graph.of_rule("py_test"):
        declared = _declared_sources(graph, target)
        for path in graph.sources(target):
            for one in modules.imports(path):
                if not one.path:
                    continue
                fault = f"{path}:{one.line}: imports {one.module}"
                if not (owner := owners.get(one.path)):
                    yield f"{fault}, which no py_library has in `srcs`"
                elif one.path not in declared:
                    yield f"{fault}, so {target.label} needs {owner.label} in `deps`"
                elif owner.package != target.package and one.is_named and "._" in one.module:
                    yield f"{fault}, which is private to //{owner.package}"


def _declared_sources(graph: Graph, target: Target) -> set[str]:
    sources = set(graph.sources(target))
    for dep in filter(None, map(graph.targets.get, target.inputs.get("deps", []))):
        # A library with no sources of its own stands for its dependencies.
        sources |= set(graph.sources(dep)) or _declared_sources(graph, dep)
    return sources


def _missing_packages(graph: Graph, modules: Modules) -> Iterator[str]:
    # Without its __init__.py a package would still import under Bazel, as a different package.
    for test in graph.of_rule("py_test"):
        present = _reachable_files(graph, test)
        needed = {p for path in present if path.endswith(".py") for p in modules.parents(path)}
        for path in needed - present:
            yield f"{test.label}: uses the package of {path}, but does not depend on that file"
        above = (folder for path in graph.sources(test) for folder in PurePosixPath(path).parents)
        for path in {
            str(folder / "conftest.py") for folder in above
        } & graph.snapshot.files - present:
            yield f"{test.label}: pytest loads {path} for it, but it does not depend on that file"


def _wheel_faults(graph: Graph, modules: Modules) -> Iterator[str]:
    for wheel in graph.of_rule("py_wheel"):
        pyproject = tomllib.loads(graph.snapshot.read("pyproject.toml"))
        packages = pyproject["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
        extras = pyproject["project"].get("optional-dependencies", {})
        wanted = pyproject["project"]["dependencies"] + [
            one for extra, listed in extras.items() if extra != "dev" for one in listed
        ]
        required = {_distribution(one) for one in wanted}
        providers = packages_distributions()
        shipped = _reachable_files(graph, wheel)
        for path in graph.snapshot.files:
            if not fnmatchcase(path, "libs/*/src/*"):
                continue
            if path not in shipped:
                yield f"{path}: no target that {wheel.label} depends on lists it"
            if not any(path.startswith(f"{package}/") for package in packages):
                yield f"{path}: is outside the wheel's `packages` in pyproject.toml"
            for one in modules.imports(path) if path.endswith(".py") else ():
                top = one.module.partition(".")[0]
                if one.path or top in sys.stdlib_module_names:
                    continue
                if required.isdisjoint(map(_distribution, providers.get(top, [top]))):
                    yield f"{path}:{one.line}: imports {one.module}, which pyproject.toml lacks"


def _retried_targets(graph: Graph) -> Iterator[str]:
    for test in graph.of_rule("py_test"):
        if test.settings.get("flaky") or "flaky" in test.settings.get("tags", []):
            yield f"{test.label}: tag the test, not its target: @pytest.mark.flaky(reason=...)"


def _reachable_files(graph: Graph, target: Target) -> set[str]:
    return {path for one in graph.closure(target) for path in graph.files(one)}


def _distribution(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


if __name__ == "__main__":
    sys.exit("\n".join(find_problems(Snapshot(find_root()))) or 0)
