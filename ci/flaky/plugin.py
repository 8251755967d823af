"""The pytest plugin that gives the tag its meaning. Bazel's tests run under it too."""

from types import SimpleNamespace
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from ci.flaky import has_flaky_tag

_ATTEMPTS = 3
_REASON = pytest.StashKey[str]()


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the options that choose the shard and the number of attempts."""
    parser.addoption(
        "--flaky",
        choices=["include", "exclude", "only"],
        default="include",
        help="whether to run the tests tagged flaky",
    )
    parser.addoption(
        "--flaky-attempts", type=int, default=_ATTEMPTS, help="the most runs of a test tagged flaky"
    )


def pytest_configure(config: pytest.Config) -> None:
    """Register the tag."""
    config.addinivalue_line("markers", "flaky(reason): retried, and run in a shard of its own")


def pytest_itemcollected(item: pytest.Item) -> None:
    """Note why a tagged test is flaky."""
    if tag := item.get_closest_marker("flaky"):
        reason = tag.kwargs.get("reason")
        well_formed = isinstance(reason, str) and not tag.args and len(tag.kwargs) == 1
        item.stash[_REASON] = str(reason).strip() if well_formed else ""


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Keep the tests of the chosen shard."""
    if (shard := config.getoption("flaky")) == "include":
        return
    kept: list[pytest.Item] = []
    dropped: list[pytest.Item] = []
    for item in items:
        (kept if _is_flaky(item) == (shard == "only") else dropped).append(item)
    items[:] = kept
    config.hook.pytest_deselected(items=dropped)


def pytest_runtest_setup(item: pytest.Item) -> None:
    """Fail a test whose tag is badly written."""
    if _REASON in item.stash and not _is_flaky(item):
        pytest.fail(
            'Write the tag as @pytest.mark.flaky(reason="why it fails"), in the test\'s own file.',
            pytrace=False,
        )
    if _is_flaky(item) and "subtests" in getattr(item, "fixturenames", ()):
        pytest.fail("A flaky test cannot use subtests, whose failures are final.", pytrace=False)


def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    """Run a tagged test until it passes. The last attempt is its result."""
    if not _is_flaky(item):
        return None
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    properties: list[tuple[str, object]] = [("flaky_reason", item.stash[_REASON])]
    for attempt in range(1, max(1, item.config.getoption("flaky_attempts")) + 1):  # noqa: B007
        reports = runtestprotocol(item, nextitem=nextitem, log=False)
        if not (failed := [report for report in reports if report.failed]):
            break
        crash = getattr(failed[0].longrepr, "reprcrash", None)
        properties.append(("flaky_failure", crash.message if crash else failed[0].longreprtext))
        _forget_attempt(item)
    for report in reports:
        report.user_properties += [*properties, ("flaky_attempts", attempt)]
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


def pytest_sessionfinish(session: pytest.Session) -> None:
    """Let a shard be empty: all of a file's tests may be in the other one."""
    sharded = session.config.getoption("flaky") != "include"
    if sharded and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
        session.exitstatus = pytest.ExitCode.OK


def _forget_attempt(item: Any) -> None:
    """Drop what pytest would replay: a wider fixture's failure, and the class's instance."""
    for definitions in item._fixtureinfo.name2fixturedefs.values():
        for fixture in definitions:
            if fixture.cached_result and fixture.cached_result[2]:
                fixture.finish(SimpleNamespace(node=item))  # All that it needs of a request.
    if vars(item).pop("_instance", None) is not None:
        item._obj = None


def _is_flaky(item: pytest.Item) -> bool:
    # The flaky shard is found by reading test files, so it would miss a tag made elsewhere.
    return bool(item.stash.get(_REASON, "")) and has_flaky_tag(item.path.read_text("utf-8"))
