"""Time training on envs whose step times vary tenfold. Arguments: the algorithm, and a seed.

Each copy waits 0.1 or 1 ms a step, as a remote simulator might, and draws anew for each episode.
"""

import json
import sys
import time

import gymnasium

from rollick.rl import Trainer


class Uneven(gymnasium.Wrapper):
    """Makes an env slow."""

    def reset(self, **kwargs):
        """Draw this episode's pace."""
        result = self.env.reset(**kwargs)
        self.delay = self.np_random.choice([1e-4, 1e-3])
        return result

    def step(self, action):
        """Wait, then step."""
        time.sleep(self.delay)
        return self.env.step(action)


settings = dict(
    num_envs=8, workers=8, rollout_steps=128, minibatch_size=256, epochs=1, eval_every=0
)
with Trainer(
    "Pendulum-v1", wrappers=[Uneven], algo=sys.argv[1], seed=int(sys.argv[2]), **settings
) as trainer:
    trainer.train(80_000)
    before = trainer.result
    after = trainer.train(60_000)
print(json.dumps({"rate": (after.steps - before.steps) / (after.seconds - before.seconds)}))
