"""How much more memory this process may take."""

from contextlib import suppress
from pathlib import Path

import psutil

# A container's limit, which psutil does not see, in each version of Linux's control groups.
_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_memory() -> int:
    """Return the bytes that can be allocated without swapping or being killed."""
    free = psutil.virtual_memory().available
    for file in _LIMIT_FILES:
        with suppress(OSError, ValueError):
            free = min(free, int(Path(file).read_text()) - psutil.Process().memory_info().rss)
    return max(free, 0)
