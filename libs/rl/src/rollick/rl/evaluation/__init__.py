"""Running policies in envs: to collect experience, to score them and to film them."""

from rollick.rl.evaluation._episodes import Episodes
from rollick.rl.evaluation._evaluate import copies_for, evaluate
from rollick.rl.evaluation._match import Outcome, Tally, agents_of, play_match
from rollick.rl.evaluation._video import record_video
from rollick.rl.evaluation._worker import Rollout, RolloutWorker
from rollick.rl.evaluation._worker_set import WorkerSet

__all__ = [
    "Episodes",
    "Outcome",
    "Rollout",
    "RolloutWorker",
    "Tally",
    "WorkerSet",
    "agents_of",
    "copies_for",
    "evaluate",
    "play_match",
    "record_video",
]
