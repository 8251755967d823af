"""The whole function from a raw observation to an env-ready action, and sets of such functions."""

from rollick.rl.policy._acting import Decided
from rollick.rl.policy._mapping import Agent, AgentMapping
from rollick.rl.policy._onnx import export_onnx
from rollick.rl.policy._policy import ActionInfo, Policy
from rollick.rl.policy._policy_map import Player, PolicyMap
from rollick.rl.policy._scripted import RandomPolicy, ScriptedPolicy

__all__ = [
    "ActionInfo",
    "Agent",
    "AgentMapping",
    "Decided",
    "Player",
    "Policy",
    "PolicyMap",
    "RandomPolicy",
    "ScriptedPolicy",
    "export_onnx",
]
