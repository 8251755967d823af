"""Running policies in envs: to collect experience, to score them and to film them."""

from rollick.rl.evaluation._episodes import Episodes
from rollick.rl.evaluation._evaluate import copies_for, evaluate
from rollick.rl.evaluation._video import record_video
from rollick.rl.evaluation._worker import Rollout, RolloutWorker, sole_behavior
from rollick.rl.evaluation._worker_set import WorkerSet

__all__ = [
    "Episodes",
    "Rollout",
    "RolloutWorker",
    "WorkerSet",
    "copies_for",
    "evaluate",
    "record_video",
    "sole_behavior",
]
