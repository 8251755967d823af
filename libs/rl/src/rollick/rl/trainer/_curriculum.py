"""Moves each of an env's parameters on through its lessons."""

import logging
from collections import defaultdict, deque
from collections.abc import Mapping
from statistics import fmean

from rollick.envs import UsageError, did_you_mean
from rollick.rl.algorithms import Criteria
from rollick.rl.evaluation import Episodes
from rollick.rl.policy._mapping import family_of
from rollick.rl.trainer._history import Metrics
from rollick.rl.trainer._progress import Progress
from rollick.rl.trainer._roster import Roster

_log = logging.getLogger(__name__)

# What is left of the smoothed return after each episode.
_INERTIA = 0.25


class Curriculum:
    """Judges the lessons after each rollout. The run's progress holds where they stand.

    Args:
        roster: The run's policies.
        progress: The run's counters.
        is_complete: Whether every behaviour has appeared, so that an unknown one is a slip.
    """

    def __init__(self, roster: Roster, progress: Progress, *, is_complete: bool) -> None:
        self._roster, self._progress = roster, progress
        self._courses = {
            key: one.curriculum
            for key, one in roster.config.env_parameters.items()
            if len(one.curriculum) > 1
        }
        known = {*roster.members, *roster.behaviors, *map(family_of, roster.behaviors)}
        windows: dict[str | None, int] = defaultdict(lambda: 1)
        for key, lessons in self._courses.items():
            progress.lessons[key] = min(progress.lessons.get(key, 0), len(lessons) - 1)
            for criteria in filter(None, (one.completion_criteria for one in lessons[:-1])):
                if is_complete and (name := criteria.behavior) is not None and name not in known:
                    raise UsageError(
                        f"env_parameters.{key}: there is no behaviour or policy '{name}'."
                        f"{did_you_mean(name, known)}"
                    )
                least = criteria.min_lesson_length
                windows[criteria.behavior] = max(windows[criteria.behavior], least)
        self._returns = {name: deque[float](maxlen=size) for name, size in windows.items()}
        for name, returns in self._returns.items():
            returns.extend(progress.lesson_returns.get(name or "", ()))

    @property
    def metrics(self) -> Metrics:
        """The number of each parameter's lesson."""
        return {f"lesson/{key}": self._progress.lessons[key] for key in self._courses}

    def review(self, episodes: Mapping[str, Episodes], done: float) -> list[Criteria]:
        """Take in the learners' episodes, and return the criteria of the lessons that they end.

        Args:
            episodes: Those of one rollout, by policy.
            done: The fraction of the run that is done.
        """
        progress, counts, met = self._progress, {}, []
        for name, returns in self._returns.items():
            ended = Episodes.interleave([episodes[k] for k in self._ids(name) if k in episodes])
            returns.extend(ended.returns.tolist())
            counts[name] = len(ended)
        for key, lessons in self._courses.items():
            number = progress.lessons[key]
            criteria = lessons[number].completion_criteria if number + 1 < len(lessons) else None
            if criteria and self._is_met(key, criteria, counts[criteria.behavior], done):
                progress.lessons[key], lesson = number + 1, lessons[number + 1]
                _log.info(
                    "%s is now in lesson %s: %s", key, lesson.name or number + 1, lesson.value
                )
                met.append(criteria)
        for name, returns in self._returns.items():
            if met:
                returns.clear()
            progress.lesson_returns[name or ""] = list(returns)
        return met

    def _is_met(self, key: str, criteria: Criteria, new: int, done: float) -> bool:
        returns = self._returns[criteria.behavior]
        if len(returns) < criteria.min_lesson_length:
            return False
        if criteria.measure == "progress":
            shares = [self._share_done(one, done) for one in self._ids(criteria.behavior)]
            return min(shares, default=0) > criteria.threshold
        if not returns:
            return False
        measure, smoothed = fmean(returns), self._progress.lesson_measures
        if criteria.signal_smoothing:
            smoothed[key] = measure = measure + (smoothed.get(key, 0) - measure) * _INERTIA**new
        return measure > criteria.threshold

    def _share_done(self, policy_id: str, done: float) -> float:
        member = self._roster.members[policy_id]
        total = member.config.learning_stops
        return member.steps / total if total else done

    def _ids(self, name: str | None) -> list[str]:
        members = self._roster.members
        return [
            one
            for one in self._roster.trainable
            if name in (None, one, members[one].behavior, family_of(members[one].behavior))
        ]
