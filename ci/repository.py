"""The files of the current git repository, in a commit or in the working tree."""

import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path


class GitError(Exception):
    """Git could not answer, as when a shallow clone lacks a commit."""


def find_root() -> Path:
    """Return the top of the repository that holds the current folder."""
    return Path(_git(Path.cwd(), "rev-parse", "--show-toplevel").rstrip("\n"))


@dataclass(frozen=True)
class Snapshot:
    """A commit's files, or with no commit the working tree's, untracked ones included."""

    root: Path
    commit: str | None = None

    @cached_property
    def files(self) -> frozenset[str]:
        """Every path, from the root and with forward slashes."""
        if self.commit:
            return _paths(self.root, "ls-tree", "-r", "--name-only", self.commit)
        listed = _paths(self.root, "ls-files", "--cached", "--others", "--exclude-standard")
        return frozenset(path for path in listed if (self.root / path).is_file())

    def read(self, path: str) -> str:
        """Return a file's text."""
        if self.commit:
            return _git(self.root, "show", f"{self.commit}:{path}")
        return (self.root / path).read_text("utf-8")

    def changed_since(self, base: "Snapshot") -> frozenset[str]:
        """Return the paths that differ. A renamed file gives both of its names."""
        commits = filter(None, [base.commit, self.commit])
        changed = _paths(self.root, "diff", "--name-only", "--no-renames", *commits, "--")
        return changed | (self.files ^ base.files)


def resolve_range(root: Path, revisions: str) -> tuple[Snapshot, Snapshot]:
    """Return both ends of ``A..B`` or ``A...B``. A lone ``A`` is ``A...`` the working tree."""
    separator = "..." if "..." in revisions else ".."
    first, is_range, last = revisions.partition(separator)
    base = _commit(root, first or "HEAD" if is_range else first)
    head = _commit(root, last or "HEAD")
    if is_range != "..":
        try:
            base = _git(root, "merge-base", base, head).strip()
        except GitError:
            raise GitError(f"this clone has no common ancestor for '{revisions}'") from None
    return Snapshot(root, base), Snapshot(root, head if is_range else None)


def _commit(root: Path, name: str) -> str:
    try:
        return _git(root, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}").strip()
    except GitError:
        raise GitError(f"this clone has no commit '{name}'") from None


def _paths(root: Path, command: str, *arguments: str) -> frozenset[str]:
    return frozenset(_git(root, command, "-z", *arguments).split("\0")[:-1])


def _git(folder: Path, *arguments: str) -> str:
    done = subprocess.run(
        ["git", *arguments], cwd=folder, capture_output=True, encoding="utf-8", errors="replace"
    )
    if done.returncode:
        raise GitError(done.stderr.strip())
    return done.stdout
