import json

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from rollick.envs import UsageError
from rollick.envs.spaces import (
    BoundedSequence,
    Entities,
    Goal,
    Layout,
    Stacked,
    branches,
    pack_masks,
    space_from_json,
    space_to_json,
    split,
    without_mask,
)

ENTITY = Dict({"at": Box(1, 2, (2,)), "kind": Discrete(3, start=1), "keys": MultiDiscrete([2, 3])})
HYBRID = Dict({"aim": Box(-1, 1), "keys": MultiDiscrete([2, 3]), "pick": Discrete(2, start=-1)})
SPACES = [
    Box(-np.inf, np.inf, (2, 3)),
    Box(0, 1, ()),
    Box(np.array([0, -np.inf]), np.array([1, 2]), dtype=np.float64),
    Stacked(0, 255, (4, 3, 3), np.uint8),
    Discrete(3, start=-1),
    MultiDiscrete([[2, 3], [4, 5]], np.int32, start=[[0, 1], [-2, 0]]),
    MultiBinary(3),
    MultiBinary([2, 2]),
    BoundedSequence(Box(-1, 1, (2,)), 5),
    BoundedSequence(ENTITY, 4),
    BoundedSequence(ENTITY, 4, stack=True),
    Tuple([Discrete(2), Discrete(3)]),
    Dict([("z", MultiBinary(1)), ("a", Tuple([Goal(0, 1, (1,)), HYBRID])), (3, Discrete(2))]),
    Dict({"list": BoundedSequence(Discrete(2), 3), "rows": Entities(0, 1, (3, 2))}),
]


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_every_form_packs_to_the_same_array_and_back(space):
    space.seed(0)
    members, layout = [space.sample() for _ in range(4)], Layout(space)
    array = layout.pack(members)
    assert (array.shape, array.dtype) == ((4, *layout.shape), layout.dtype)
    for (_, packed), leaf in zip(layout.leaves, split(array), strict=True):
        assert (leaf.shape[1:], leaf.dtype) == (packed.shape, packed.dtype)
        assert leaf.flags.aligned
        assert np.shares_memory(leaf, array)
        assert leaf[0, ...] in packed
    assert data_equivalence(layout.unpack(array), members, exact=True)

    batch = concatenate(space, members, create_empty_array(space, 4))
    for form in (batch, members, array, layout.unpack_batch(array)):
        np.testing.assert_array_equal(layout.pack_batch(form), array)
    unbatched = list(iterate(batch_space(space, 4), layout.unpack_batch(array)))
    np.testing.assert_array_equal(layout.pack(unbatched), array)
    grid = array.reshape(2, 2, *layout.shape)
    np.testing.assert_array_equal(layout.join(split(grid)), grid)
    assert layout.pack([]).shape == (0, *layout.shape)


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_json_keeps_the_space_its_kinds_and_its_order(space):
    loaded = space_from_json(
        json.loads(json.dumps(space_to_json(space), allow_nan=False, sort_keys=True))
    )
    assert loaded == space
    kinds = [[(path, type(leaf)) for path, leaf in Layout(one).leaves] for one in (loaded, space)]
    assert kinds[0] == kinds[1]


def test_paths_fields_and_nesting_follow_the_space():
    layout = Layout(Dict([("z", Discrete(2)), ("a", Tuple([Box(0, 1), Discrete(2)]))]))
    assert [path for path, _ in layout.leaves] == ["z", "a.0", "a.1"]
    assert (layout.dtype.names, layout.dtype["a"].names) == (("z", "a"), ("0", "1"))
    assert layout.nest("xyz") == {"z": "x", "a": ("y", "z")}
    assert Layout(Discrete(2)).leaves == [("", Discrete(2))]


def test_entities_are_flattened_as_gymnasium_does_and_marked_present():
    entities = ENTITY.sample(), ENTITY.sample()
    array = Layout(BoundedSequence(ENTITY, 3)).pack([entities, ()])
    assert array[0, :2].tolist() == [[*spaces.flatten(ENTITY, one), 1] for one in entities]
    assert not array[0, 2].any()
    assert not array[1].any()
    assert Layout(Sequence(Discrete(2))).shape == (64, 3)


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ({"a": {}}, "at 'a' without the key 'b'"),
        (3, "without the key 'a'"),
        ({"a": {"b": (1,)}}, "at 'a.b', not a tuple of 2"),
        ({"a": {"b": (0.5, [])}}, "0.5 in the value at 'a.b.0', whose space holds int64"),
        ({"a": {"b": ("1", [])}}, "'1' as the value at 'a.b.0', which should be numeric"),
        ({"a": {"b": (1, [[None]])}}, "'a.b.1', which should be numeric"),
        ({"a": {"b": ([1], [])}}, r"'a.b.0' in shape \(1,\); it should be \(\)"),
        ({"a": {"b": (1, 7)}}, "other than a list as the value at 'a.b.1'"),
        ({"a": {"b": (1, [[0]] * 3)}}, "3 entities in the value at 'a.b.1'.*max_entities"),
    ],
)
def test_a_misfit_is_named(member, message):
    space = Dict({"a": Dict({"b": Tuple([Discrete(2), BoundedSequence(Box(0, 1), 2)])})})
    with pytest.raises(ValueError, match=message):
        Layout(space).pack([{"a": {"b": (1, [])}, "extra": "ignored"}, member])


@pytest.mark.parametrize(
    "space", [Dict({"a": Text(3)}), Dict(), Sequence(Sequence(Discrete(2)))], ids=str
)
def test_other_spaces_are_refused(space):
    with pytest.raises(UsageError, match=r"Text|Dict\(\)|Sequence"):
        Layout(space)


def test_the_mask_leaves_the_observation():
    space = Dict([("z", Discrete(2)), ("action_mask", MultiBinary(2)), ("a", Discrete(2))])
    assert list(without_mask(space)) == ["z", "a"]
    assert without_mask(HYBRID) is HYBRID


@pytest.mark.parametrize(
    "masks",
    [
        [[1, 0, 0, 1, 1, 1, 1]] * 2,
        np.array([[1, 0, 0, 1, 1, 1, 1]] * 2, bool),
        [{"aim": None, "keys": (np.int8([1, 0]), np.int8([0, 1, 1])), "pick": np.int8([1, 1])}] * 2,
        [{"keys": [1, 0, 0, 1, 1]}] * 2,
        {"aim": None, "keys": (np.int8([[1, 0]] * 2), np.int8([[0, 1, 1]] * 2))},
    ],
)
def test_masks_in_every_form(masks):
    assert branches(HYBRID) == (2, 3, 2)
    packed = pack_masks(HYBRID, masks)
    assert packed.dtype == bool
    assert packed.tolist() == [[1, 0, 0, 1, 1, 1, 1]] * 2


def test_masks_of_bits_and_grids():
    assert pack_masks(MultiBinary(3), [[0, 1, 2]]).tolist() == [[1, 0, 0, 1, 1, 1]]
    assert pack_masks(MultiBinary(1), [[False, True], None]).tolist() == [[0, 1], [1, 1]]
    grid = MultiDiscrete([[1, 2], [2, 1]])
    assert pack_masks(grid, [(([1], [0, 1]), ([1, 0], [1]))]).tolist() == [[1, 0, 1, 1, 0, 1]]


@pytest.mark.parametrize(
    ("space", "masks", "message"),
    [
        (Discrete(3), [[1, 1]], "needs 3 flags"),
        (Discrete(3), [1, 1, 0], "needs 3 flags"),
        (Discrete(2), [[0, 0]], "allows no action"),
        (Discrete(2), [[0, -np.inf]], "holds 0s and 1s"),
        (MultiDiscrete([2, 2]), [[1, 1, 0, 0]], "allows no action in one branch"),
        (MultiDiscrete([2, 4]), [([1, 1, 1], [1, 1, 1])], "needs 2 flags"),
        (MultiBinary(2), [[True, False]], "needs 4 flags"),
        (HYBRID, [{"pik": [1, 1]}], "is no mask of"),
        (Box(0, 1), [[1]], "no discrete action"),
    ],
)
def test_bad_masks_are_named(space, masks, message):
    with pytest.raises(ValueError, match=message):
        pack_masks(space, masks)
