"""The tag ``@pytest.mark.flaky(reason="...")``: retries, a shard of its own and a report."""

import ast


def has_flaky_tag(source: str) -> bool:
    """Tell whether a test file uses the tag, without importing it."""
    if "flaky" not in source:
        return False
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:
        return False  # Its own shard will report that.
    names = (ast.unparse(node).split(".") for node in nodes if isinstance(node, ast.Attribute))
    return any(name[-2:] == ["mark", "flaky"] for name in names)
