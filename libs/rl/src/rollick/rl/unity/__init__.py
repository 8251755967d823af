"""Models for Unity ML-Agents: writing them, checking them, and playing those that it trained."""

from rollick.rl.unity._checker import check_unity_model
from rollick.rl.unity._export import export_unity
from rollick.rl.unity._policy import UnityModelPolicy

__all__ = ["UnityModelPolicy", "check_unity_model", "export_unity"]
