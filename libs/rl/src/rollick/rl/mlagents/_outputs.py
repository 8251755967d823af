"""What a run writes as it goes: summaries, checkpoints, models and its status."""

import json
import re
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollick.rl._files import make_folder, replace_file
from rollick.rl.mlagents._behaviors import Behavior
from rollick.rl.mlagents._options import RunOptions
from rollick.rl.mlagents._results import WEIGHTS, Results
from rollick.rl.mlagents._summaries import REWARD, Summaries, as_line, as_values
from rollick.rl.policy._mapping import family_of
from rollick.rl.trainer import Trainer, to_yaml
from rollick.rl.trainer._tensorboard import EventFile
from rollick.rl.unity import export_unity


@dataclass
class _Track:
    """One behaviour, and its step count when it was last looked at."""

    settings: Behavior
    summaries: Summaries
    events: EventFile | None
    steps: int
    saved_at: int | None = None
    reward: float | None = None


class Outputs:
    """A trainer's callback. With ``--inference`` it only prints."""

    def __init__(self, options: RunOptions, trainer: Trainer, say: Callable[[str], None]) -> None:
        self._options, self._trainer, self._say = options, trainer, say
        self._results, self._began = Results(options), time.time()
        self._writes = not options.run.checkpoint_settings.inference
        self._lessons, self._tracks = trainer.lessons, dict[str, _Track]()
        self._gauges: dict[str, dict[str, float]] = {}
        self._status_file = self._results.logs / "training_status.json"
        self._status: dict[str, Any] = {}
        if self._writes:
            make_folder(self._results.logs)
            plain = options.to_plain()
            plain["env_settings"]["seed"] = trainer.config.seed
            replace_file(self._results.path / "configuration.yaml", to_yaml(plain).encode())
            if self._status_file.exists():
                self._status = json.loads(self._status_file.read_bytes())
        for name, steps in trainer.policy_steps.items():
            self._open(name, steps)

    def __call__(self, trainer: Trainer, metrics: Mapping[str, float]) -> None:
        """Take in an iteration, and write whatever is due."""
        counts = trainer.policy_steps
        for name, steps in counts.items():
            track = self._tracks.get(name) or self._open(name, 0)
            track.summaries.add(metrics, f"{name}/" * (len(counts) > 1), trainer.rollout)
            before, track.steps, settings = track.steps, steps, track.settings
            if (mark := steps - steps % settings.summary_freq) > before:
                self._summarize(name, track, mark)
            is_due = steps - steps % settings.steps_per_checkpoint > before
            if is_due and self._writes and before < settings.max_steps:
                self._checkpoint(name, track)
        for key, number in trainer.lessons.items():
            if number != self._lessons[key]:
                lesson = trainer.config.env_parameters[key].curriculum[number]
                self._say(f"Parameter '{key}' is now in lesson '{lesson.name}': {lesson.value}.")
        self._lessons = trainer.lessons

    def finish(self) -> None:
        """Write each behaviour's last checkpoint and its model, and the run's logs."""
        if not self._writes:
            return
        for name, steps in self._trainer.policy_steps.items():
            track = self._tracks.get(name) or self._open(name, steps)
            track.steps, folder = steps, self._results.folder_of(name)
            if track.saved_at != steps:
                self._checkpoint(name, track)
            last, final = self._status[name]["checkpoints"][-1], Path(f"{folder}.onnx")
            replace_file(final, Path(last["file_path"]).read_bytes())
            self._status[name]["final_checkpoint"] = last | {"file_path": str(final)}
            self._say(f"Copied {last['file_path']} to {final}.")
            if track.events is not None:
                track.events.close()
        self._write_logs()

    def _open(self, name: str, steps: int) -> _Track:
        settings, events = self._options.of(name), None
        summaries = Summaries(name, settings, self._trainer.policies[name])  # type: ignore[arg-type]
        if self._writes:
            make_folder(folder := self._results.folder_of(name))
            events = EventFile(folder, steps + 1)
            events.add_values(steps + 1, summaries.introduction())
        self._say(f"{name}: {settings.trainer_type}, at step {steps} of {settings.max_steps}.")
        self._tracks[name] = _Track(settings, summaries, events, steps)
        return self._tracks[name]

    def _summarize(self, name: str, track: _Track, step: int) -> None:
        scalars, episodes = track.summaries.take()
        for key in self._trainer.config.env_parameters:
            scalars[f"Environment/Lesson Number/{key}"] = self._trainer.lessons.get(key, 0)
        track.reward = scalars.get(REWARD, track.reward)
        if track.events is not None:
            track.events.add_values(step, as_values(scalars, episodes))
        for tag, value in scalars.items():
            old = self._gauges.get(f"{name}.{tag}.mean", {"min": value, "max": value, "count": 0})
            span = {"min": min(old["min"], value), "max": max(old["max"], value)}
            self._gauges[f"{name}.{tag}.mean"] = {"value": value, **span, "count": old["count"] + 1}
        is_training = self._writes and step <= track.settings.max_steps
        self._say(
            f"{name}. Step: {step}. Time Elapsed: {time.time() - self._began:.3f} s. "
            + as_line(scalars, episodes, is_training=is_training)
        )

    def _checkpoint(self, name: str, track: _Track) -> None:
        trainer, folder = self._trainer, self._results.folder_of(name)
        model, weights = (
            folder / f"{folder.name}-{track.steps}{end}" for end in (".onnx", WEIGHTS)
        )
        trainer.save_policy(name, weights)
        replace_file(folder / f"checkpoint{WEIGHTS}", weights.read_bytes())
        specs = getattr(trainer.env, "specs", {}).items()
        spec = next((one for behavior, one in specs if family_of(behavior) == name), None)
        export_unity(trainer.policies[name], model, spec=spec)  # type: ignore[arg-type]
        self._say(f"Exported {model}")
        entry = {"steps": track.steps, "file_path": str(model), "reward": track.reward}
        entry |= {"creation_time": time.time(), "auxillary_file_paths": [str(weights)]}
        status, keep = self._status.setdefault(name, {}), max(track.settings.keep_checkpoints, 0)
        earlier = [one for one in status.get("checkpoints", []) if one["steps"] < track.steps]
        status["checkpoints"], track.saved_at = [*earlier, entry][-keep:], track.steps
        self._write_logs()
        # By the files' names, so that no path in the status file is ever deleted.
        kept = {one["steps"] for one in status["checkpoints"]}
        for file in folder.iterdir() if keep else ():
            named = re.fullmatch(rf"{re.escape(folder.name)}-(\d+)\.(onnx|safetensors)", file.name)
            if named and int(named[1]) < min(kept) and len(kept) == keep:
                file.unlink()

    def _write_logs(self) -> None:
        trainer, status, now = self._trainer, self._status, time.time()
        for name in self._tracks.keys() & trainer.ratings.keys():
            status.setdefault(name, {})["elo"] = trainer.ratings[name]
        for key in trainer.config.env_parameters:
            status.setdefault(key, {})["lesson_num"] = trainer.lessons.get(key, 0)
        status["metadata"] = {"stats_format_version": "0.3.0"}
        metadata = {
            "timer_format_version": "0.1.0",
            "start_time_seconds": str(int(self._began)),
            "end_time_seconds": str(int(now)),
            "command_line_arguments": " ".join(sys.argv),
        }
        total = {"total": now - self._began, "count": 1, "self": now - self._began}
        timers = {"name": "root", "gauges": self._gauges, "metadata": metadata, **total}
        replace_file(self._status_file, json.dumps(status, indent=4).encode())
        replace_file(self._results.logs / "timers.json", json.dumps(timers, indent=4).encode())
