"""Exports for Unity, fed as Unity feeds them and held to the policy."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from torch import nn

from rollick.envs import Behavior, UsageError
from rollick.envs.spaces import Entities, Goal
from rollick.envs.unity import ActionSpec, BehaviorSpec, ObservationSpec
from rollick.rl import ModelConfig, Policy
from rollick.rl.algorithms import ALGORITHMS
from rollick.rl.policy import RandomPolicy
from rollick.rl.unity import UnityModelPolicy, export_unity

VECTOR, IMAGE = Box(-9, 9, (5,)), Box(0, 255, (3, 20, 24), np.uint8)
MOVE, BRANCHES = Box(-1, 1, (2,)), MultiDiscrete([3, 2])
HYBRID = Tuple([MOVE, BRANCHES])
ROWS = 16

# From the manual of Barracuda 1.2, and ArgMax, which came in 1.2.1.
PLAINEST = """
    Abs Add And ArgMax Cast Clip Concat Conv Div Exp Flatten Gather Gemm Greater Identity Less Log
    MatMul Max MaxPool Min Mul Neg Not Or RandomNormalLike RandomUniformLike ReduceMean ReduceSum
    Relu Reshape Sigmoid Slice Softmax Sqrt Sub Tanh Transpose
"""


def shaken(policy):
    """Give a new policy strong preferences, and statistics that are not the identity."""
    torch.manual_seed(0)
    with torch.no_grad():
        policy.network.dense[-1].weight.normal_(0, 0.3)
    policy.encoder.update(policy.encoder.layout.pack(observations(policy)))
    return policy


def observations(policy, seed=0):
    policy.observation_space.seed(seed)
    return [policy.observation_space.sample() for _ in range(ROWS)]


def fed(obs):
    sensors = zip(*obs, strict=True) if isinstance(obs[0], tuple) else [obs]
    return {
        f"obs_{n}": np.float32(rows) / (255 if rows[0].dtype == np.uint8 else 1)
        for n, rows in enumerate(sensors)
    }


def run(file, feed):
    session = onnxruntime.InferenceSession(file)
    names = [one.name for one in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def assert_acts_alike(policy, file):
    export_unity(policy, file)
    onnx.checker.check_model(file, full_check=True)
    head, state, rng = policy.head, None, np.random.default_rng(0)
    memory = np.zeros((ROWS, 1, policy.memory_size), np.float32)
    for step in range(2):
        obs, mask = observations(policy, step + 1), None
        feed = fed(obs) | ({"recurrent_in": memory} if policy.memory_size else {})
        if head.branches:
            mask = np.hstack(
                [np.arange(n) != rng.integers(n, size=(ROWS, 1)) for n in head.branches]
            )
            feed["action_masks"] = np.float32(mask)
        with torch.no_grad():
            wanted = policy.get_actions(obs, state=state, mask=mask)
        found, state = run(file, feed), wanted.state
        parts = wanted.action if isinstance(wanted.action, tuple) else [wanted.action]
        if head.continuous:
            assert found["deterministic_continuous_actions"] == pytest.approx(parts[0], abs=1e-4)
        if head.branches:
            assert found["deterministic_discrete_actions"].tolist() == parts[-1].tolist()
            places = found["discrete_actions"] + np.cumsum([0, *head.branches[:-1]])
            assert np.take_along_axis(mask, places, 1).all()
        if policy.memory_size:
            memory = found["recurrent_out"]
            assert memory[:, 0] == pytest.approx(state[:, : policy.memory_size], abs=1e-4)
    return onnx.load(file)


def assert_is_plain(model):
    assert [one.version for one in model.opset_import] == [9]
    assert {node.op_type for node in model.graph.node} <= set(PLAINEST.split())
    stored = {one.name for one in model.graph.initializer}
    assert all(stored >= set(x.input[1:]) for x in model.graph.node if x.op_type == "Gemm")
    assert onnx.TensorProto.DOUBLE not in {one.data_type for one in model.graph.initializer}


def policy_of(algo, actions, **settings):
    config = ALGORITHMS[algo].config_class
    own = {"input": "unused"} if config.is_offline else {}
    config = config.parse({"env": "unused", "model": {"hidden": [8]}} | own | settings)
    return shaken(config.make_policy(Behavior(VECTOR, actions), torch.device("cpu")))


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_algorithm_exports(algo, tmp_path):
    only = dict.fromkeys(("dqn", "apex", "qmix", "vdn"), BRANCHES) | {"td3": MOVE, "ddpg": MOVE}
    policy = policy_of(algo, only.get(algo, HYBRID))
    model = assert_acts_alike(policy, tmp_path / "m.onnx")
    assert_is_plain(model)
    # The noise that DQN and TD3 train with stays behind.
    assert any(x.op_type.startswith("Random") for x in model.graph.node) == (algo not in only)


@pytest.mark.parametrize(
    ("observed", "actions", "model"),
    [
        (VECTOR, HYBRID, {"memory": "lstm", "memory_size": 4, "memory_layers": 2}),
        (VECTOR, BRANCHES, {"memory": "gru", "memory_size": 4, "activation": "silu"}),
        (VECTOR, HYBRID, {"distribution": "autoregressive"}),
        (VECTOR, Box(np.float32([3, -1]), np.float32([5, 0])), {"action_reach": 3}),
        (IMAGE, BRANCHES, {"vision": "simple", "embedding": [8]}),
        (Tuple([IMAGE, VECTOR]), MOVE, {"vision": "resnet", "embedding": [8]}),
        (
            Tuple([Box(0, 1, (6, 7, 8)), Goal(0, 1, (2,))]),
            MOVE,
            {"vision": "board", "embedding": 4},
        ),
        (Tuple([Entities(-1, 1, (4, 3)), VECTOR]), BRANCHES, {"attention_size": 8}),
        (Tuple([Box(-1, 1, (n + 1,)) for n in range(12)]), MOVE, {}),
    ],
)
def test_every_built_in_model_exports(observed, actions, model, tmp_path, caplog):
    policy = shaken(Policy(observed, actions, ModelConfig.parse(model), capture=False))
    assert_is_plain(assert_acts_alike(policy, tmp_path / "m.onnx"))
    assert not caplog.messages


def test_distributional_values_and_exploration_with_a_state_export(tmp_path):
    assert_acts_alike(policy_of("dqn", BRANCHES, dueling=True, atoms=5), tmp_path / "m.onnx")
    policy = policy_of("td3", MOVE, exploration="ornstein_uhlenbeck")
    model = assert_acts_alike(policy, tmp_path / "m.onnx")
    assert [one.name for one in model.graph.input] == ["obs_0"]


def test_the_constants_and_one_copy_of_the_network_are_there(tmp_path):
    policy = Policy(VECTOR, HYBRID, ModelConfig(memory="lstm", memory_size=6, hidden=(8,)))
    export_unity(policy, file := tmp_path / "m.onnx")
    shapes = {"obs_0": (1, 5), "action_masks": (1, 5), "recurrent_in": (1, 1, 12)}
    found = run(file, {name: np.ones(shape, np.float32) for name, shape in shapes.items()})
    assert {name: one.tolist() for name, one in found.items() if name.endswith(("r", "e"))} == {
        "version_number": [3],
        "memory_size": [12],
        "continuous_action_output_shape": [2],
        "discrete_action_output_shape": [[3, 2]],
    }
    assert [node.op_type for node in onnx.load(file).graph.node].count("Gemm") == 4


def test_the_sampled_outputs_follow_the_policys_distribution(tmp_path):
    model = ModelConfig(action_reach=3, initial_std=0.6)
    policy = Policy(VECTOR, Tuple([MOVE, MultiDiscrete([3, 3])]), model)
    with torch.no_grad():
        chances = torch.tensor([0.2, 0.3, 0.5, 0.1, 0.6, 0.3])
        policy.network.dense[-1].bias.copy_(torch.cat([torch.tensor([0.3, 0]), chances.log()]))
    export_unity(policy, tmp_path / "m.onnx")
    masks = np.tile(np.float32([1, 1, 1, 1, 0, 1]), (20_000, 1))
    found = run(tmp_path / "m.onnx", {"obs_0": masks[:, :5] * 0, "action_masks": masks})
    assert found["continuous_actions"].mean(0) == pytest.approx([0.1, 0], abs=0.01)
    assert found["continuous_actions"].std(0) == pytest.approx([0.2, 0.2], abs=0.01)
    first, second = (np.bincount(one) / len(one) for one in found["discrete_actions"].T)
    assert first == pytest.approx([0.2, 0.3, 0.5], abs=0.025)
    assert second == pytest.approx([0.25, 0, 0.75], abs=0.025)


class Mine(nn.Module):
    def __init__(self, input_shape):
        super().__init__()
        pool = nn.AvgPool2d(3, 2, padding=1)
        self.see = nn.Sequential(
            nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.ELU(), pool, nn.Flatten()
        )
        self.think = nn.Sequential(nn.Linear(5, 4, bias=False), nn.LayerNorm(4), nn.Dropout())
        self.token = nn.Parameter(torch.randn(1, 3))

    def forward(self, obs):
        image, vector = obs
        flags = (vector.floor() == 0).float() + vector.relu().bool().float()
        token = self.token.expand(len(vector), -1)
        return torch.cat([self.see(image), self.think(vector), flags, token], 1)


class Strided(nn.Module):
    def __init__(self, input_shape):
        super().__init__()

    def forward(self, obs):
        return nn.functional.gelu(obs[:, ::2])


class Sorting(Strided):
    def forward(self, obs):
        return obs.sort(1).values


def test_a_users_model_exports_without_computing_with_shapes(tmp_path, caplog):
    policy = Policy(Tuple([IMAGE, VECTOR]), MOVE, ModelConfig(custom=Mine), capture=False)
    model = assert_acts_alike(shaken(policy), tmp_path / "m.onnx")
    assert not {"Shape", "Expand", "Equal"} & {node.op_type for node in model.graph.node}
    assert not any(a.name == "count_include_pad" for x in model.graph.node for a in x.attribute)
    assert model.opset_import[0].version == 9
    assert not caplog.messages


def test_a_model_beyond_barracuda_is_written_for_sentis(tmp_path, caplog):
    policy = shaken(Policy(VECTOR, HYBRID, ModelConfig(custom=Strided), capture=False))
    assert assert_acts_alike(policy, tmp_path / "m.onnx").opset_import[0].version == 15
    assert "ML-Agents 3.0 or later" in caplog.text


def test_a_picture_from_gymnasium_is_taken_channels_first(tmp_path):
    space = Box(0, 255, (20, 24, 3), np.uint8)
    policy = shaken(Policy(space, MOVE, ModelConfig(vision="simple", embedding=(8,))))
    export_unity(policy, file := tmp_path / "m.onnx")
    obs = np.array(observations(policy))
    wanted = pytest.approx(policy.get_actions(obs).action, abs=1e-4)
    found = run(file, {"obs_0": np.float32(obs.transpose(0, 3, 1, 2) / 255)})
    assert found["deterministic_continuous_actions"] == wanted
    assert (
        UnityModelPolicy.load(file, Behavior(space, MOVE)).act(obs, explore=False).action == wanted
    )


def test_an_empty_sensor_keeps_its_number(tmp_path):
    sensors = [ObservationSpec(shape, (), None, "") for shape in [(0,), (5,)]]
    policy, file = shaken(Policy(VECTOR, MOVE)), tmp_path / "m.onnx"
    export_unity(policy, file, spec=BehaviorSpec(sensors, ActionSpec(2, ())))
    obs = np.array(observations(policy))
    wanted = pytest.approx(policy.get_actions(obs).action, abs=1e-4)
    found = run(file, {"obs_0": obs[:, :0], "obs_1": obs})
    assert found["deterministic_continuous_actions"] == wanted
    frozen = UnityModelPolicy.load(file, Behavior(VECTOR, MOVE))
    assert frozen.act(obs, explore=False).action == wanted


def test_nested_actions_are_joined_by_kind(tmp_path):
    actions = Dict(a=Discrete(3), b=Box(0, 1, (2, 2)), c=MultiBinary(2), d=Box(5, 6, (1,)))
    policy, file = shaken(Policy(VECTOR, actions)), tmp_path / "m.onnx"
    export_unity(policy, file)
    obs = np.array(observations(policy))
    wanted = policy.get_actions(obs).action
    found = run(file, {"obs_0": obs, "action_masks": np.ones((ROWS, 7), np.float32)})
    assert (found["deterministic_discrete_actions"] == np.c_[wanted["a"], wanted["c"]]).all()
    floats = np.c_[wanted["b"].reshape(ROWS, 4), wanted["d"]]
    assert found["deterministic_continuous_actions"] == pytest.approx(floats, abs=1e-4)
    played = UnityModelPolicy.load(file, Behavior(VECTOR, actions)).act(obs, explore=False).action
    assert all(np.allclose(played[key], wanted[key], atol=1e-4) for key in actions)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Policy(Discrete(3), MOVE), r"cannot feed the observation Discrete\(3\)"),
        (lambda: Policy(Dict(gear=MultiBinary(2)), MOVE), "cannot feed the observation 'gear'"),
        (lambda: Policy(Box(0, 1, (2, 2, 2, 2)), MOVE), "one to three axes"),
        (lambda: Policy(VECTOR, Discrete(3, start=1)), "counted from zero"),
        (lambda: Policy(VECTOR, Box(0, 5, (1,), int)), "cannot act in Box"),
        (lambda: Policy(VECTOR, MOVE, ModelConfig(custom=Sorting)), "aten.sort"),
        (lambda: RandomPolicy(VECTOR, MOVE), "no network"),
    ],
)
def test_what_unity_cannot_use_is_refused_and_the_old_file_stays(make, message, tmp_path):
    (file := tmp_path / "m.onnx").write_text("old")
    with pytest.raises(UsageError, match=message):
        export_unity(make(), file)
    assert file.read_text() == "old"


def test_a_model_that_fails_the_check_is_not_written(tmp_path):
    spec = BehaviorSpec([ObservationSpec((6,), (), None, "")], ActionSpec(2, ()))
    with pytest.raises(UsageError, match=r"obs_0: has shape \(5,\)"):
        export_unity(Policy(VECTOR, MOVE), tmp_path / "m.onnx", spec=spec)
    assert not list(tmp_path.iterdir())


def test_exporting_disturbs_no_random_stream_and_repeats_itself(tmp_path):
    policy = Policy(VECTOR, HYBRID)
    before = torch.get_rng_state()
    for name in "ab":
        export_unity(policy, tmp_path / name)
    assert torch.equal(before, torch.get_rng_state())
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
