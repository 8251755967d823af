"""A whole run, from an ML-Agents config."""

import logging
from collections.abc import Callable, Sequence

from rollick.envs import UsageError
from rollick.envs.unity import UnityCommunicatorStoppedException
from rollick.rl.mlagents._options import RunOptions
from rollick.rl.mlagents._outputs import Outputs
from rollick.rl.mlagents._results import Results
from rollick.rl.mlagents._translation import translate
from rollick.rl.trainer import Callback, Trainer, TrainResult
from rollick.rl.trainer._members import UnlistedBehaviorError

_log = logging.getLogger(__name__)


def learn(
    options: RunOptions, *, say: Callable[[str], None] = print, callbacks: Sequence[Callback] = ()
) -> TrainResult:
    """Do what ``mlagents-learn`` does. However it ends, the models are written first.

    Args:
        options: From :func:`read_options`.
        say: Takes each line for the console.
        callbacks: More functions for the trainer to call after each iteration.

    Raises:
        rollick.envs.UsageError: If the run may not be overwritten or is not there to resume, or if
            the game has a behaviour that the config lacks.
    """
    try:
        with _start(options, say) as trainer:
            outputs = Outputs(options, trainer, say)
            trainer.callbacks += [outputs, *callbacks]
            try:
                trainer.train()
            except UnityCommunicatorStoppedException:
                if options.run.env_settings.env_path is not None:
                    raise
                say("The Editor has left Play mode.")
            finally:
                outputs.finish()
            return trainer.result
    except UnlistedBehaviorError as error:
        advice = "Add one for it, or add default_settings."
        raise UsageError(f"{options.origin}: {error} {advice}") from None


def _start(options: RunOptions, say: Callable[[str], None]) -> Trainer:
    results, saving = Results(options), options.run.checkpoint_settings
    results.check(options)
    config = translate(options)
    if options.run.env_settings.env_path is None:
        if any(one.threaded for one in options.behaviors.values()):
            _log.warning("threaded needs a build, so the Editor will wait during each update.")
        say("Listening on port 5004. Press Play in the Unity Editor to start.")
    if saving.inference:
        return Trainer(config)
    # A resumed run's tables would otherwise keep the entries that the file has since lost.
    cleared = {"env": config.pop("env"), "behaviors": None, "env_parameters": None}
    with results.replacing():
        return Trainer(cleared, out=results.path, resume=saving.resume, **config)
