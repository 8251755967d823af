"""Time offline gradient steps. Arguments: rollick or d3rlpy, bc, iql or cql, and the layers' width.

Both draw minibatches of 256 from the same 100,000 random steps of HalfCheetah's shapes, for two
ReLU layers. CQL has a fixed penalty over 10 draws from each source. The first steps are not timed.
"""

import json
import sys
import time

import numpy as np

side, algo, width = sys.argv[1], sys.argv[2], int(sys.argv[3])
rng, ROWS, CHUNK = np.random.default_rng(0), 100_000, 250
obs = rng.normal(size=(ROWS + 1, 17)).astype(np.float32)
actions = np.tanh(obs[:-1, :6] + rng.normal(size=(ROWS, 6))).astype(np.float32)
rewards, t = obs[:-1, 8], np.arange(ROWS) % 1000


def with_rollick():
    """Return a function that takes a chunk of steps."""
    from rollick.rl import SampleBatch, Trainer
    from rollick.rl.offline import ParquetWriter

    columns = dict(obs=obs[:-1], next_obs=obs[1:], actions=actions, rewards=rewards, t=t)
    with ParquetWriter("data") as writer:
        writer.write(SampleBatch(**columns, terminated=t < 0, truncated=t == 999, agents=0 * t))
    settings = {"algo": algo, "input": "data", "steps": 10**6, "normalize_obs": False}
    settings |= {"action_samples": 10} if algo == "cql" else {}
    settings |= {"n_step": 1} if algo == "iql" else {}
    trainer = Trainer(settings, model={"hidden": [width] * 2, "activation": "relu"})
    return lambda: trainer.train(CHUNK)


def with_d3rlpy():
    """Return a function that takes a chunk of steps."""
    import d3rlpy

    data = d3rlpy.dataset.MDPDataset(obs[:-1], actions, rewards, t < 0, t == 999)
    layers = d3rlpy.models.VectorEncoderFactory([width] * 2)
    both = dict(actor_encoder_factory=layers, critic_encoder_factory=layers, batch_size=256)
    learner = {
        "bc": d3rlpy.algos.BCConfig(encoder_factory=layers, batch_size=256),
        "iql": d3rlpy.algos.IQLConfig(value_encoder_factory=layers, **both),
        "cql": d3rlpy.algos.CQLConfig(alpha_learning_rate=0, n_action_samples=10, **both),
    }[algo].create()
    quiet = dict(show_progress=False, logger_adapter=d3rlpy.logging.NoopAdapterFactory())
    return lambda: learner.fit(data, CHUNK, n_steps_per_epoch=CHUNK, save_interval=10**9, **quiet)


train = with_rollick() if side == "rollick" else with_d3rlpy()
train()
began, cpu, steps = time.perf_counter(), time.process_time(), 0
while time.perf_counter() - began < 4:
    train()
    steps += CHUNK
seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
print(json.dumps({"rate": steps / seconds, "cpu_rate": steps / cpu}))
