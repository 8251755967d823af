"""A checkpoint together with the files that it lists."""

import shutil
import tempfile
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rollick.rl.checkpoint import Checkpoint


@dataclass(frozen=True, eq=False)
class Saved:
    """A run at one moment.

    Attributes:
        checkpoint: The checkpoint.
        files: Where each file that it lists now lies, by checksum.
    """

    checkpoint: Checkpoint
    files: Mapping[str, Path]

    def kept(self) -> "Saved":
        """Return it with files of its own, which stay even if their policies are removed."""
        if not self.files:
            return self
        folder = Path(tempfile.mkdtemp(prefix="rollick-best-"))
        files = {name: Path(shutil.copy(file, folder)) for name, file in self.files.items()}
        kept = Saved(self.checkpoint, files)
        weakref.finalize(kept, shutil.rmtree, folder, ignore_errors=True)
        return kept
