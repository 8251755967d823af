import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from hypothesis import given
from hypothesis import strategies as st

from rollick.envs import UsageError
from rollick.rl.models import Categorical, Gaussian, Normalizer, make_encoder, make_head


def test_distributions_agree_with_pytorchs():
    torch.manual_seed(0)
    logits, std = torch.randn(9, 4), torch.rand(4) + 0.1
    normal = torch.distributions.Independent(torch.distributions.Normal(logits, std), 1)
    for ours, theirs in [
        (Categorical(logits), torch.distributions.Categorical(logits=logits)),
        (Gaussian(logits, std), normal),
    ]:
        actions = theirs.sample()
        torch.testing.assert_close(ours.log_prob(actions), theirs.log_prob(actions))
        torch.testing.assert_close(ours.entropy(), theirs.entropy())
        torch.testing.assert_close(ours.mode(), theirs.mode)


def test_draws_have_the_right_frequencies_and_moments():
    torch.manual_seed(0)
    chances = torch.tensor([0.1, 0.2, 0.7])
    counts = Categorical(chances.log().expand(100_000, 3)).sample().bincount()
    torch.testing.assert_close(counts / 100_000, chances, atol=0.005, rtol=0)
    drawn = Gaussian(torch.full((100_000, 1), 2.0), torch.tensor([0.5])).sample()
    assert (drawn.mean().item(), drawn.std().item()) == pytest.approx((2, 0.5), abs=0.01)


def test_a_million_masked_draws_hold_no_illegal_move():
    torch.manual_seed(0)
    logits, mask = torch.tensor([50.0, -50, 50, -50]), torch.tensor([False, True, False, True])
    assert set(Categorical(logits.expand(10**6, 4), mask).sample().unique().tolist()) == {1, 3}


def test_many_masked_actions_stay_finite():
    logits = torch.randn(3, 666, requires_grad=True)
    distribution = Categorical(logits, torch.arange(666) < 2)
    (distribution.entropy() + distribution.log_prob(distribution.sample())).sum().backward()
    assert logits.grad.isfinite().all()
    assert not logits.grad[:, 2:].any()
    assert (distribution.entropy() <= np.log(2) + 1e-6).all()


@pytest.mark.parametrize(
    ("space", "wanted"),
    [
        (Box(300, 500, (1,)), [300, 300, 400, 450, 500]),
        (Box(0, 1, (1,)), [0, 0, 0.5, 0.75, 1]),
        (Box(-np.inf, np.inf, (1,)), [-9, -1, 0, 0.5, 9]),
        (Box(np.finfo("f").min, np.finfo("f").max, (1,)), [-9, -1, 0, 0.5, 9]),
        (Box(300, np.inf, (1,)), [300, 300, 300, 300.5, 309]),
        (Box(2, 2, (1,)), [2, 2, 2, 2, 2]),
        (Box(0, 9, (1,), np.int32), [0, 0, 5, 7, 9]),
    ],
)
def test_draws_are_scaled_into_the_box(space, wanted):
    drawn = torch.tensor([[-9.0], [-1], [0], [0.5], [9]])
    assert make_head(space).to_env(drawn).flatten().tolist() == wanted


def test_float64_bounds_are_never_overstepped_by_rounding():
    space = Box(-0.1, 0.1, (2, 1), np.float64)
    (action,) = make_head(space).to_env(torch.tensor([[9.0, -9.0]])).double().numpy()
    assert action in space
    np.testing.assert_allclose(action, [[0.1], [-0.1]], rtol=1e-6)


def test_the_deviation_starts_at_one_and_is_bounded():
    head = make_head(Box(-1, 1, (2,)))
    assert head.metrics()["action_std"] == pytest.approx(1)
    head.spread.data.fill_(100)
    assert head.metrics()["action_std"] == 5


def test_discrete_spaces_may_start_anywhere():
    space = Discrete(3, start=-1)
    assert make_head(space).to_env(torch.arange(3)).tolist() == [-1, 0, 1]
    assert make_encoder(space, normalize=True)(torch.tensor([-1, 0, 1])).equal(torch.eye(3))


@given(st.lists(st.integers(0, 40), min_size=1).filter(any), st.floats(-1e4, 1e4))
def test_running_statistics_equal_those_of_all_the_data(sizes, offset):
    data = (np.random.default_rng(0).normal(size=(sum(sizes), 2, 3)) + offset).astype(np.float32)
    normalizer = Normalizer((2, 3))
    for part in np.split(data, np.cumsum(sizes)):
        normalizer.update(part)
    np.testing.assert_allclose(normalizer.mean, data.mean(0, np.float64), atol=1e-9)
    np.testing.assert_allclose(normalizer.variance, data.var(0, np.float64), atol=1e-9)


def test_normalising_standardises_and_clips():
    normalizer = Normalizer((2,))
    normalizer.update(np.array([[1, 7], [5, 7]], np.float32))
    assert normalizer(torch.tensor([[5.0, 7], [-900, 8]])).tolist() == [[1, 0], [-10, 10]]


def test_images_stay_bytes_until_they_are_encoded():
    encoder = make_encoder(Box(0, 255, (1, 1, 3), np.uint8), normalize=True)
    encoded = encoder(torch.tensor([0, 51, 255], dtype=torch.uint8))
    assert (encoder.dtype, encoded.tolist()) == (np.uint8, pytest.approx([0, 0.2, 1]))


def test_other_spaces_are_refused():
    with pytest.raises(UsageError, match="FlattenObservation"):
        make_encoder(Dict(a=Discrete(2)), normalize=True)
    with pytest.raises(UsageError, match="MultiBinary"):
        make_head(MultiBinary(2))
