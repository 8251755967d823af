"""Hide the editable install from Bazel's tests, so that they can import only what they declare.

Python finds this file through PYTHONPATH, so a test's subprocesses get it too.
"""

import os
import sys
from pathlib import Path

_declared = os.environ["PYTHONPATH"].split(os.pathsep)
sys.path[:] = [path for path in sys.path if path in _declared or not Path(path, "rollick").is_dir()]
