"""Atari games, with the preprocessing that published results use."""

from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from rollick.envs._errors import UsageError
from rollick.envs._imports import import_extra
from rollick.envs.spaces import Stacked

_SIZE, _STACK, _SKIP, _MOST_NOOPS = 84, 4, 4, 30
_FRAMES_A_SECOND = 60


def is_atari(spec: EnvSpec) -> bool:
    """Tell whether a registered env is one of ale-py's games."""
    return spec.entry_point == "ale_py.env:AtariEnv"


def make_atari(spec: EnvSpec, *, preprocess: bool = True, **kwargs: Any) -> gymnasium.Env[Any, Any]:
    """Build a game. It is left as it is if the user asks for that, or for other observations."""
    ale = import_extra("ale_py", "atari")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)  # Or each process prints a banner.
    settings = spec.kwargs | kwargs
    if (
        preprocess
        and settings.get("obs_type") in (None, "grayscale")
        and not settings.get("sound_obs")
    ):
        # The id's own frame skip gives way to ours, which sees the frames that it skips.
        spec = replace(spec, entry_point=_preprocessed, kwargs=spec.kwargs | {"frameskip": _SKIP})
    return gymnasium.make(spec, **kwargs)


def _preprocessed(**kwargs: Any) -> gymnasium.Env[Any, Any]:
    frameskip = kwargs.pop("frameskip")
    if type(frameskip) is not int or frameskip < 1:
        raise UsageError(
            f"frameskip should be 1 or more, not {frameskip}, unless preprocess=false."
        )
    kwargs["obs_type"] = "grayscale"
    return AtariFrames(
        import_extra("ale_py.env", "atari").AtariEnv(frameskip=1, **kwargs), frameskip
    )


class AtariFrames(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gives what Gymnasium's ``AtariPreprocessing`` and ``FrameStackObservation`` give together.

    It drives the emulator itself, and reads only the screens that it pools. Where a game ends in
    the middle of a skip, the final observation shows that end, which Gymnasium's does not.
    """

    def __init__(self, env: Any, skip: int) -> None:
        super().__init__(env)
        self.observation_space = Stacked(0, 255, (_STACK, _SIZE, _SIZE), np.uint8)
        self.metadata = env.metadata | {"render_fps": _FRAMES_A_SECOND / skip, "reward_clip": 1.0}
        self._game, self._skip, self._cv2 = env, skip, import_extra("cv2", "atari")
        self._max_episode_steps = -(-env.ale.getInt("max_num_frames_per_episode") // skip)
        self._screen, self._previous = np.zeros((2, *env.observation_space.shape), np.uint8)
        self._stack: NDArray[np.uint8] = np.zeros((_STACK, _SIZE, _SIZE), np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start a game, and wait a random number of frames."""
        self.env.reset(seed=seed, options=options)
        ale = self._game.ale
        for _ in range(self._game.np_random.integers(1, _MOST_NOOPS + 1)):
            ale.act(0)
            if ale.game_over():
                ale.reset_game()
        ale.getScreenGrayscale(self._screen)
        self._stack = np.stack([self._shrink(self._screen)] * _STACK)
        return self._stack, {"lives": ale.lives()}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Repeat an action, and add the brighter of the last two screens to the stack."""
        game, ale, reward, pools = self._game, self._game.ale, 0.0, False
        button = None if game.continuous else game._action_set[action]
        for left in reversed(range(self._skip)):
            reward += game.step(action)[1] if button is None else ale.act(button)
            if ale.game_over():
                break
            if left == 1:
                ale.getScreenGrayscale(self._previous)
                pools = True
        ale.getScreenGrayscale(self._screen)
        if pools:
            np.maximum(self._screen, self._previous, out=self._screen)
        self._stack = np.concatenate([self._stack[1:], self._shrink(self._screen)[None]])
        over = ale.game_over(with_truncation=False)
        return self._stack, reward, over, ale.game_truncated(), {"lives": ale.lives()}

    def _shrink(self, screen: NDArray[np.uint8]) -> Any:
        return self._cv2.resize(screen, (_SIZE, _SIZE), interpolation=self._cv2.INTER_AREA)
