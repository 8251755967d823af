"""Settings and fixtures for every test."""

import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings
from runfiles import Runfiles

# Tests import ONNX Runtime themselves, and it reports to its maker unless this is set first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"
# A shell's background jobs start with Ctrl-C ignored, and tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_file():
    """Find a file or folder by its path from the repository's root, with or without Bazel."""
    if runfiles := Runfiles.Create():
        prefix = os.environ["TEST_WORKSPACE"] + "/"
    else:
        runfiles, prefix = Runfiles.CreateDirectoryBased(str(Path(__file__).parent)), ""

    def find(path):
        found = runfiles.Rlocation(prefix + path, source_repo="")
        if not (found and Path(found).exists()):
            raise FileNotFoundError(f"{path} is missing, or is not in this test target's `data`.")
        return Path(found)

    return find


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real files written by Unity and RLlib, which are not part of the project."""
    folder = os.environ.get("ROLLICK_TEST_DATA")
    if not folder:
        pytest.skip("ROLLICK_TEST_DATA is not set")
    return Path(folder)
