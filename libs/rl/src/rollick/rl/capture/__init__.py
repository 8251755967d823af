"""Run plain PyTorch functions without Python's overhead, and write them as ONNX.

A function is traced once into ATen operators, backward pass included. On a CPU the trace is
lowered to an ONNX graph that ONNX Runtime replays, which needs no compiler and takes milliseconds
to set up. On CUDA the function is replayed as a CUDA graph.
"""

from rollick.rl.capture._captured import Captured, Kin, bucket_size
from rollick.rl.capture._export import OPSETS, to_onnx
from rollick.rl.capture._trace import CaptureError

__all__ = ["OPSETS", "CaptureError", "Captured", "Kin", "bucket_size", "to_onnx"]
