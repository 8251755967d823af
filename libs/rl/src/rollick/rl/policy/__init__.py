"""The whole function from a raw observation to an env-ready action."""

from rollick.rl.policy._onnx import export_onnx
from rollick.rl.policy._policy import DEFAULT_POLICY, ActionInfo, Policy

__all__ = ["DEFAULT_POLICY", "ActionInfo", "Policy", "export_onnx"]
