"""Settings for every test."""

import os

from hypothesis import settings

# Tests import ONNX Runtime themselves, and it reports to its maker unless this is set first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("seeded")
