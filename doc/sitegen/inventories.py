"""Links to other projects' docs, with no network."""

import tomllib
import zlib
from pathlib import Path


def intersphinx_mapping(table: Path, folder: Path) -> dict[str, tuple[str, str]]:
    """Write an inventory into ``folder`` for each project in a table, and return where they are."""
    folder.mkdir(parents=True, exist_ok=True)
    mapping = {}
    for project, pages in tomllib.loads(table.read_text(encoding="utf-8")).items():
        site = pages.pop("site")
        header = (
            f"# Sphinx inventory version 2\n# Project: {project}\n# Version: \n"
            "# The remainder of this file is compressed using zlib.\n"
        )
        rows = "".join(
            f"{name} py:class 1 {page if '#' in page else f'{page}#{name}'} -\n"
            for name, page in pages.items()
        )
        file = folder / f"{project}.inv"
        file.write_bytes(header.encode() + zlib.compress(rows.encode()))
        mapping[project.lower()] = site, str(file)
    return mapping
