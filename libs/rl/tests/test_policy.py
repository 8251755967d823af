import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch import nn

from rollick.envs import UsageError
from rollick.rl.checkpoint import Checkpoint
from rollick.rl.models import ModelConfig
from rollick.rl.policy import Policy, export_onnx

SPACES = {
    "box to discrete": (Box(-9, 9, (4,)), Discrete(3, start=-1, dtype=np.int32)),
    "doubles to lopsided": (Box(-np.inf, np.inf, (2, 3), np.float64), Box(300, 500, (2, 2))),
    "discrete to integers": (Discrete(5, start=2), Box(0, 9, (2,), np.int32)),
    "image to scalar": (Box(0, 255, (4, 4, 3), np.uint8), Box(-2, 2, (), np.float64)),
}


class Noisy(nn.Sequential):
    def __init__(self, input_shape, width=8):
        super().__init__(
            nn.Linear(*input_shape, width), nn.BatchNorm1d(width), nn.Dropout(), nn.GELU()
        )


def examples(space, count):
    space.seed(count)
    return np.array([space.sample() for _ in range(count)])


def trained(observation_space, action_space, model=None, **options):
    """A policy whose weights and statistics are far from the initial ones."""
    torch.manual_seed(0)
    policy = Policy(observation_space, action_space, model, **options)
    policy.encoder.update(examples(observation_space, 50).astype(np.float32) * 3 + 1)
    for weight in policy.parameters():
        weight.data += torch.randn_like(weight) * 0.2
    return policy


def saved(policy, folder, **changes):
    tensors = {f"default/policy.{name}": one for name, one in policy.get_weights().items()}
    described = policy.describe()
    described["model"] |= changes
    Checkpoint({"policies": {"default": described}}, tensors).write(folder / "policy.safetensors")
    return folder / "policy.safetensors"


def run_onnx(file, obs):
    session = onnxruntime.InferenceSession(file)
    return session.run(["action"], {"obs": obs.astype("f") if obs.dtype.kind == "f" else obs})[0]


@pytest.mark.parametrize("spaces", SPACES)
@pytest.mark.parametrize("opset", [9, 17])
def test_every_way_of_asking_gives_the_same_action(spaces, opset, tmp_path):
    observes, acts = SPACES[spaces]
    if opset < 11 and isinstance(observes, Discrete):
        opset = 12
    policy, eager = trained(observes, acts), trained(observes, acts, capture=False)
    loaded = Policy.load(saved(policy, tmp_path))
    export_onnx(loaded, tmp_path / "policy.onnx", opset=opset)
    assert (loaded.observation_space, loaded.action_space) == (observes, acts)
    for count in (1, 7):
        obs = examples(observes, count)
        wanted = eager.get_actions(obs).action
        singly = [policy.get_action(one).action for one in obs]
        assert all(np.asarray(action) in acts for action in singly)
        for found in (
            singly,
            loaded.get_actions(obs).action,
            run_onnx(tmp_path / "policy.onnx", obs),
        ):
            np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("spaces", SPACES)
@pytest.mark.parametrize("activation", ["tanh", "relu", "silu", "elu"])
def test_built_in_policies_are_captured_and_draw_as_eager_ones_do(spaces, activation, caplog):
    obs, results = examples(SPACES[spaces][0], 5), []
    for capture in (True, False):
        policy = trained(*SPACES[spaces], ModelConfig(activation=activation), capture=capture)
        infos = [policy.get_actions(obs, explore=True) for _ in range(3)]
        results.append([np.append(info.raw_action, info.log_prob) for info in infos])
        assert policy._acting["explore"].captures == capture
    np.testing.assert_allclose(*results, atol=1e-4)
    assert not caplog.messages


def test_the_raw_draw_is_kept_and_only_the_envs_copy_is_clipped():
    policy = Policy(Box(-1, 1, (1,)), Box(-1, 1, (1,)))
    obs = np.zeros((500, 1), np.float32)
    info = policy.get_actions(obs, explore=True)
    assert np.abs(info.raw_action).max() > 1
    np.testing.assert_array_equal(info.action, info.raw_action.clip(-1, 1))
    wanted = -0.5 * info.raw_action[:, 0] ** 2 - 0.5 * np.log(2 * np.pi)
    np.testing.assert_allclose(info.log_prob, wanted, atol=1e-5)


@pytest.mark.parametrize("opset", [9, 15])
def test_an_export_can_sample_inside_the_graph(opset, tmp_path):
    obs, file = np.ones((20_000, 4), np.float32), tmp_path / "policy.onnx"
    onnxruntime.set_seed(0)
    for acts in (Discrete(3), Box(-1, 3, (1,))):
        policy = trained(Box(-9, 9, (4,)), acts)
        export_onnx(policy, file, opset=opset, explore=True)
        onnx.checker.check_model(file, full_check=True)
        assert onnx.load(file).opset_import[0].version == opset
        found, wanted = run_onnx(file, obs), policy.get_actions(obs, explore=True).action
        assert wanted.std() > 0.3
        assert (found.mean(), found.std()) == pytest.approx((wanted.mean(), wanted.std()), abs=0.05)


def test_dropout_and_batch_norm_act_in_eval_mode(tmp_path, caplog):
    policy = trained(Box(-9, 9, (4,)), Box(-9, 9, (2,)), ModelConfig(custom=Noisy)).train()
    obs, before = examples(policy.observation_space, 7), policy.get_weights()
    first = policy.get_actions(obs).action
    export_onnx(policy, tmp_path / "policy.onnx")
    np.testing.assert_array_equal(policy.get_actions(obs).action, first)
    np.testing.assert_allclose(policy.get_action(obs[3]).action, first[3], atol=1e-5)
    np.testing.assert_allclose(run_onnx(tmp_path / "policy.onnx", obs), first, atol=1e-5)
    np.testing.assert_equal(policy.get_weights(), before)
    assert not caplog.messages


def test_a_model_with_no_path_is_asked_for_by_name(tmp_path):
    class Local(Noisy):
        pass

    policy = trained(*SPACES["box to discrete"], ModelConfig(custom=Local, kwargs={"width": 3}))
    with pytest.raises(UsageError, match=r"custom.*pass it again"):
        Policy.load(saved(policy, tmp_path))
    loaded = Policy.load(saved(policy, tmp_path), model={"custom": Local})
    np.testing.assert_equal(loaded.get_weights(), policy.get_weights())


def test_a_checkpoint_can_make_nothing_but_a_model(tmp_path):
    file = saved(trained(*SPACES["box to discrete"]), tmp_path, custom="builtins:print")
    with pytest.raises(UsageError, match="not a subclass"):
        Policy.load(file)


def test_a_model_of_the_wrong_shape_is_named():
    class Column(Noisy):
        def forward(self, features):
            return super().forward(features)[:, None]

    with pytest.raises(UsageError, match=r"Column should return .* not \(2, 1, 8\)"):
        Policy(Box(-1, 1, (4,)), Discrete(2), ModelConfig(custom=Column))


def test_masks_hold_with_and_without_exploring():
    policy = trained(*SPACES["box to discrete"])
    obs, masks = examples(policy.observation_space, 3), np.eye(3, dtype=np.int8)
    for explore in (False, True):
        assert policy.get_actions(obs, mask=masks, explore=explore).action.tolist() == [-1, 0, 1]


@pytest.mark.parametrize(
    ("obs", "options", "message"),
    [
        (np.zeros(3), {}, r"shape \(3,\); it should be \(4,\)"),
        (np.zeros((1, 4)), {}, "get_actions a batch"),
        ((np.zeros(4), {}), {}, "env.reset"),
        ([0, np.nan, 0, 0], {}, "NaN"),
        (np.zeros(4), {"mask": [0, 0, 0]}, "allows no action"),
        (np.zeros(4), {"mask": [1, 1]}, "3 flags"),
        (np.zeros(4), {"state": 1}, "no memory"),
    ],
)
def test_bad_input_is_named(obs, options, message):
    with pytest.raises(UsageError, match=message):
        Policy(*SPACES["box to discrete"]).get_action(obs, **options)


def test_observations_that_a_cast_would_change_are_refused():
    with pytest.raises(UsageError, match="holds uint8"):
        Policy(*SPACES["image to scalar"]).get_action(np.full((4, 4, 3), 0.5))
    with pytest.raises(UsageError, match="outside"):
        Policy(*SPACES["discrete to integers"]).get_action(1)


def test_an_empty_batch_gets_no_actions():
    assert Policy(*SPACES["doubles to lopsided"]).get_actions(np.zeros((0, 2, 3))).action.shape == (
        0,
        2,
        2,
    )


def test_a_policy_can_be_copied_pickled_and_shared_by_threads():
    policy = trained(*SPACES["doubles to lopsided"])
    obs = examples(policy.observation_space, 300)
    wanted = [policy.get_action(one).action for one in obs]
    for twin in (policy, copy.deepcopy(policy), pickle.loads(pickle.dumps(policy))):
        with ThreadPoolExecutor(4) as threads:
            found = [info.action for info in threads.map(twin.get_action, obs)]
        np.testing.assert_array_equal(found, wanted)


def test_a_layer_that_is_swapped_for_another_takes_effect():
    policy = Policy(Box(-1, 1, (1,)), Discrete(2))
    for favourite in (0, 1, 0):
        policy.network.dense[-1] = layer = nn.Linear(64, 2)
        layer.bias.data[favourite] = 99
        assert policy.get_action([0]).action == favourite


def test_lazy_layers_get_their_shapes():
    class Lazy(Noisy):
        def __init__(self, input_shape):
            super().__init__(input_shape)
            self.last = nn.LazyLinear(3)

    policy = Policy(Box(-1, 1, (4,)), Discrete(2), ModelConfig(custom=Lazy))
    assert policy.get_weights()["network.trunk.torso.module.last.weight"].shape == (3, 8)
