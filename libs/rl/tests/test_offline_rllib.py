"""Our files in RLlib, and RLlib's in ours. `nox -s peers` installs it and says where it is."""

import json
import os
import subprocess

import numpy as np
import pytest

from rollick.rl import SampleBatch
from rollick.rl.offline import DatasetReader, JsonWriter, summarize

pytestmark = pytest.mark.peers


def in_rllib(script, folder):
    command = [os.environ["RLLIB_PYTHON"], "-c", f"folder = {str(folder)!r}\n{script}"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_rllib_reads_our_json(tmp_path):
    t, obs = np.arange(4), np.float32(np.arange(10).reshape(5, 2))
    batch = SampleBatch(
        obs=obs[:-1], next_obs=obs[1:], actions=t % 2, rewards=t / 2, terminated=t < 0,
        truncated=t == 3, agents=0 * t, t=t, log_probs=np.log([0.5] * 4),
    )  # fmt: skip
    with JsonWriter(tmp_path) as out:
        out.write(batch)
        out.write(batch, "red")
    script = """
import json
from ray.rllib.offline import JsonReader
for one in JsonReader(folder).read_all_files():
    for name, batch in one.as_multi_agent().policy_batches.items():
        print(json.dumps([name, {key: column.tolist() for key, column in batch.items()}]))
"""
    found = dict(map(json.loads, in_rllib(script, tmp_path).splitlines()))
    assert sorted(found) == ["default_policy", "red"]
    for columns in found.values():
        assert columns["new_obs"] == obs[1:].tolist()
        assert (columns["actions"], columns["rewards"]) == ([0, 1, 0, 1], [0, 0.5, 1, 1.5])
        assert (columns["truncateds"], columns["action_prob"]) == ([0, 0, 0, 1], [0.5] * 4)


def test_we_read_rllibs_several_agents_and_its_episodes(tmp_path):
    script = """
import msgpack, msgpack_numpy, numpy as np, pyarrow as pa, pyarrow.parquet as pq
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.offline import JsonWriter
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch

def batch(obs):
    return SampleBatch(obs=obs, new_obs=obs, actions=[0, 1], rewards=[1.0, 2.0], eps_id=[5, 5],
                       terminateds=[False, True], truncateds=[False, False], agent_index=[0, 0])
batches = {"red": batch(np.ones((2, 3))), "blue": batch({"x": np.ones((2, 4)), "y": np.ones(2)})}
JsonWriter(folder + "/old").write(MultiAgentBatch(batches, 2))

episode = SingleAgentEpisode()
episode.add_env_reset(np.float32([0, 0]))
chunks = []
for step in range(1, 6):
    episode.add_env_step(np.float32([step, 0]), np.int64(step % 2), step, terminated=step == 5,
                         extra_model_outputs={"action_logp": np.float32(-step)})
    if step == 2:
        chunks.append(episode)
        episode = episode.cut(len_lookback_buffer=1)
items = [msgpack.packb(e.get_state(), default=msgpack_numpy.encode) for e in [*chunks, episode]]
pq.write_table(pa.table({"item": items}), folder + "/new.parquet")
"""
    in_rllib(script, tmp_path)
    found = summarize(DatasetReader(tmp_path / "old").parts())
    assert {name: one.reward_sum for name, one in found.items()} == {"red": 3, "blue": 3}
    assert found["blue"].description.observation_space["x"].shape == (4,)
    batch = DatasetReader(tmp_path / "new.parquet").next()
    assert batch["obs"][:, 0].tolist() == batch["t"].tolist() == [0, 1, 2, 3, 4]
    assert batch["rewards"].tolist() == (-batch["log_probs"]).tolist() == [1, 2, 3, 4, 5]
    assert (batch["agents"].tolist(), batch["terminated"].tolist()) == ([0] * 5, [0, 0, 0, 0, 1])
