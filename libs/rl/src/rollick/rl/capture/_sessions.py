"""ONNX Runtime sessions, set up for many short calls."""

import os
from weakref import WeakValueDictionary

# ONNX Runtime reports to its maker unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

from rollick.rl.capture._trace import CaptureError

_sessions: WeakValueDictionary[tuple[bytes, int], onnxruntime.InferenceSession]
_sessions = WeakValueDictionary()


def open_session(model: bytes, threads: int = 1) -> onnxruntime.InferenceSession:
    """Return a session for a serialized graph. Equal graphs share one.

    Raises:
        CaptureError: If ONNX Runtime cannot run the graph.
    """
    session = _sessions.get((model, threads))
    if session is not None:
        return session
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Between calls the cores belong to the envs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no narrower base class.
        raise CaptureError(f"ONNX Runtime refused it: {error}") from error
    _sessions[model, threads] = session
    return session
