import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple
from hypothesis import given
from hypothesis import strategies as st

from rollick.envs import UsageError
from rollick.envs.spaces import Goal, Stacked, split
from rollick.rl.models import (
    Categorical,
    Encoder,
    Gaussian,
    HeadConfig,
    ModelConfig,
    Normalizer,
    Recall,
    SquashedGaussian,
    Trunk,
)


def make_head(space, model=None, **options):
    return HeadConfig(**options).build(space, model or ModelConfig())


def trunk_of(space, **settings):
    torch.manual_seed(0)
    return Trunk(Encoder(space), ModelConfig(**settings).resolved(space))


def test_distributions_agree_with_pytorchs():
    torch.manual_seed(0)
    logits, std = torch.randn(9, 4), torch.rand(4) + 0.1
    normal = torch.distributions.Independent(torch.distributions.Normal(logits, std), 1)
    for ours, theirs in [
        (Categorical(logits[:, None]), torch.distributions.Categorical(logits=logits)),
        (Gaussian(logits, std), normal),
    ]:
        actions = theirs.sample()
        torch.testing.assert_close(ours.log_prob(actions.view(9, -1)), theirs.log_prob(actions))
        torch.testing.assert_close(ours.entropy(), theirs.entropy())
        torch.testing.assert_close(ours.mode(), theirs.mode.view(9, -1).float())


def test_draws_have_the_right_frequencies_and_moments():
    torch.manual_seed(0)
    chances = torch.tensor([0.1, 0.2, 0.7])
    counts = Categorical(chances.log().expand(100_000, 1, 3)).sample().long().flatten().bincount()
    torch.testing.assert_close(counts / 100_000, chances, atol=0.005, rtol=0)
    drawn = Gaussian(torch.full((100_000, 1), 2.0), torch.tensor([0.5])).sample()
    assert (drawn.mean().item(), drawn.std().item()) == pytest.approx((2, 0.5), abs=0.01)


def test_a_million_masked_draws_hold_no_illegal_move():
    torch.manual_seed(0)
    logits, mask = torch.tensor([50.0, -50, 50, -50]), torch.tensor([False, True, False, True])
    assert set(Categorical(logits.expand(10**6, 1, 4), mask).sample().unique().tolist()) == {1, 3}


def test_many_masked_actions_stay_finite():
    logits = torch.randn(3, 1, 666, requires_grad=True)
    distribution = Categorical(logits, torch.arange(666) < 2)
    (distribution.entropy() + distribution.log_prob(distribution.sample())).sum().backward()
    assert logits.grad.isfinite().all()
    assert not logits.grad[..., 2:].any()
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
    assert make_head(space).to_env(drawn)[0].flatten().tolist() == wanted


def test_float64_bounds_are_never_overstepped_by_rounding():
    space = Box(-0.1, 0.1, (2, 1), np.float64)
    (action,) = make_head(space).to_env(torch.tensor([[9.0, -9.0]]))[0].double().numpy()
    assert action in space
    np.testing.assert_allclose(action, [[0.1], [-0.1]], rtol=1e-6)


def test_the_deviation_starts_at_one_and_is_bounded():
    head = make_head(Box(-1, 1, (2,)))
    assert head.metrics()["action_std"] == pytest.approx(1)
    head.spread.data.fill_(100)
    assert head.metrics()["action_std"] == 5


def test_discrete_spaces_may_start_anywhere():
    space = Discrete(3, start=-1)
    assert make_head(space).to_env(torch.arange(3.0)[:, None])[0].tolist() == [-1, 0, 1]
    assert Encoder(space)(torch.tensor([-1, 0, 1]))[0].equal(torch.eye(3))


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
    encoder = Encoder(Box(0, 255, (1, 1, 3), np.uint8), normalize=True)
    (encoded,) = encoder(torch.tensor([0, 51, 255], dtype=torch.uint8))
    assert (encoder.dtype, encoded.tolist()) == (np.uint8, pytest.approx([0, 0.2, 1]))


def test_other_spaces_are_refused():
    with pytest.raises(UsageError, match="Text"):
        Encoder(Dict(a=Text(2)))
    with pytest.raises(UsageError, match="fixed size"):
        make_head(Sequence(Discrete(2)))
    with pytest.raises(UsageError, match="Give the space bounds"):
        make_head(Box(0, np.inf, (1,)), kind="squashed")


def test_a_squashed_gaussian_agrees_with_pytorchs():
    torch.manual_seed(0)
    mean, log_std = torch.randn(50, 2), torch.randn(50, 2) - 2
    ours, kinds = SquashedGaussian(mean, log_std), torch.distributions
    theirs = kinds.TransformedDistribution(kinds.Normal(mean, log_std.exp()), kinds.TanhTransform())
    actions, log_probs = ours.draw()
    for found in (log_probs, ours.log_probs(actions)):
        torch.testing.assert_close(found, theirs.log_prob(actions), atol=5e-3, rtol=0)


def test_a_saturated_tanh_keeps_an_exact_density_and_a_finite_gradient():
    mean = torch.tensor([[50.0], [-50.0]], requires_grad=True)
    actions, log_probs = SquashedGaussian(mean, torch.full((2, 1), -5.0)).draw()
    log_probs.sum().backward()
    assert actions.flatten().tolist() == [1, -1]
    # Far out, the squashing's slope is 4 exp(-2 |u|).
    assert log_probs.flatten().tolist() == pytest.approx([100 + 5 - np.log(4) - 0.92] * 2, abs=5)
    assert mean.grad.flatten().tolist() == pytest.approx([2, -2])


HYBRID = Dict(
    a=MultiDiscrete([2, 3], start=[5, -1]), b=Tuple([Box(300, 500, (2,)), MultiBinary(1)])
)


def test_a_hybrid_action_goes_to_the_env_and_back():
    head, raw = make_head(HYBRID), np.float32([[0.5, -1, 1, 0, 1]])
    packed = head.layout.join([leaf.numpy() for leaf in head.to_env(torch.tensor(raw))])
    (action,) = head.layout.unpack(packed)
    assert action in HYBRID
    np.testing.assert_equal(action, {"a": [6, -1], "b": ([450, 300], [1])})
    np.testing.assert_equal(head.from_env(packed), raw)
    assert head.embed(torch.tensor(raw)).tolist() == [[0.5, -1, 0, 1, 1, 0, 0, 0, 1]]


def test_branches_of_unequal_size_have_their_own_masks_and_entropies():
    head = make_head(HYBRID)
    mask = torch.tensor([[1, 1, 0, 1, 1, 0, 1]]).bool()
    for allowed, sizes in ((None, [2, 3, 2]), (mask, [2, 2, 1])):
        entropies = head(torch.zeros(1, head.size), allowed).entropies()[0, 2:]
        assert entropies.tolist() == pytest.approx(np.log(sizes), abs=1e-6)


def test_an_autoregressive_distribution_sums_to_one_and_draws_as_it_says():
    torch.manual_seed(0)
    head = make_head(MultiDiscrete([2, 3]), ModelConfig(distribution="autoregressive"))
    for weight in head.parameters():
        weight.data *= 4
    features, pairs = torch.randn(1, head.size), torch.cartesian_prod(*map(torch.arange, (2, 3)))
    chances = head(features.expand(6, -1)).log_prob(pairs.float()).exp().detach()
    drawn = head(features.expand(50_000, -1)).sample().long()
    assert chances.sum() == pytest.approx(1)
    assert torch.linalg.matrix_rank(chances.view(2, 3), atol=1e-3) == 2
    counts = (drawn[:, 0] * 3 + drawn[:, 1]).bincount(minlength=6)
    torch.testing.assert_close(counts / 50_000, chances, atol=0.01, rtol=0)


@pytest.mark.parametrize("atoms", [1, 3])
def test_masks_apply_to_the_final_values_of_dueling_and_distributional_heads(atoms):
    head = make_head(Discrete(3), kind="q_values", dueling=True, atoms=atoms, value_range=(-9, -1))
    outputs, mask = torch.randn(200, head.size) - 50, torch.rand(200, 3) < 0.5
    mask[:, 1] = True
    wanted = head.values(outputs)[:, 0].masked_fill(~mask, -torch.inf).argmax(1)
    assert head(outputs, mask).mode().flatten().equal(wanted.float())


def test_a_dueling_value_is_the_states_plus_a_centred_advantage():
    head = make_head(Discrete(3), kind="q_values", dueling=True)
    assert head.values(torch.tensor([[10.0, 1, 2, 6]])).flatten().tolist() == [8, 9, 13]


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_memory_agrees_with_pytorchs_and_restarts_where_it_is_told_to(kind):
    trunk = trunk_of(Box(-1, 1, (3,)), memory=kind, memory_size=5, memory_layers=2)
    theirs = {"lstm": torch.nn.LSTM, "gru": torch.nn.GRU}[kind](3, 5, 2)
    for n, cell in enumerate(trunk.memory.cells):
        for side, layer in (("ih", cell.from_input), ("hh", cell.from_state)):
            getattr(theirs, f"weight_{side}_l{n}").data = layer.weight
            bias = getattr(theirs, f"bias_{side}_l{n}")
            bias.data = torch.zeros_like(bias) if layer.bias is None else layer.bias
    x = torch.randn(8, 3)
    wanted = torch.cat([theirs(x[:5])[0], theirs(x[5:])[0]])

    states, stepped, state = [], [], None
    for row in range(8):
        states.append(torch.zeros(1, trunk.memory_size) if row in (0, 5) else state)
        features, state = trunk([x[row : row + 1]], Recall(states[-1]))
        stepped.append(features)
    torch.testing.assert_close(torch.cat(stepped), wanted)
    # Only the rows that start a window or an episode may read what was stored.
    stored = torch.cat(states) + torch.tensor([0, 9, 9, 9, 0, 0, 9, 9])[:, None]
    recall = Recall(stored, 4, (torch.arange(8) == 5).float())
    torch.testing.assert_close(trunk([x], recall)[0], wanted)


def test_attention_ignores_order_and_padding_and_copes_with_no_entities():
    space = Sequence(Box(-1, 1, (2,)))
    trunk, layout = trunk_of(space), Encoder(space).layout
    a, b, zero = np.float32([[1, 0], [0.5, -1], [0, 0]])
    lists = torch.tensor(layout.pack([(a, b), (b, a), (a, b, zero), ()]))
    features, _ = trunk([lists])
    torch.testing.assert_close(features[0], features[1])
    torch.testing.assert_close(features[:1], trunk([lists[:1, :2]])[0])
    assert not features[0].allclose(features[2], atol=1e-3)
    assert not features[3].any()


@pytest.mark.parametrize("vision", ["nature", "resnet", "simple", "board"])
def test_channels_may_come_first_or_last_or_in_a_stack(vision):
    pictures = torch.rand(2, 6, 36, 40)
    stacked = pictures.view(2, 2, 3, 36, 40).movedim(2, 4)
    found = [
        trunk_of(kind(0, 1, tuple(x.shape[1:])), vision=vision, embedding=[4])([x])[0]
        for kind, x in ((Box, pictures), (Box, pictures.movedim(1, 3)), (Stacked, stacked))
    ]
    torch.testing.assert_close(found[1:], found[:1] * 2)


def test_the_nature_network_has_its_published_size():
    trunk = trunk_of(Box(0, 255, (4, 84, 84), np.uint8))
    assert sum(weight.numel() for weight in trunk.parameters()) == 1_684_128
    with pytest.raises(UsageError, match="at least 36"):
        trunk_of(Box(0, 1, (6, 7, 2)), vision="nature")


def test_a_goal_changes_how_the_rest_is_read_unless_it_is_only_an_input():
    space = Dict(goal=Goal(0, 1, (2,)), seen=Box(-1, 1, (3,)))
    encoder = Encoder(space)
    packed = encoder.layout.pack([{"goal": goal, "seen": [1, 1, 1]} for goal in np.eye(2)])
    inputs = encoder([torch.tensor(leaf) for leaf in split(packed)])
    assert trunk_of(space, goals="input")(inputs)[0].shape == (2, 5)
    features, _ = trunk_of(space, embedding=[7])(inputs)
    assert features.shape == (2, 7)
    assert not features[0].allclose(features[1], atol=1e-3)
