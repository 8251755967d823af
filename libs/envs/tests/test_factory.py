import sys
from functools import partial

import gymnasium
import pytest
from gymnasium.wrappers import TimeLimit

from rollick.envs import EnvFactory, UsageError, import_extra, import_object, import_path
from rollick.envs.testing import Clock


@pytest.fixture
def env_file(tmp_path):
    folder = tmp_path / "my envs é"
    folder.mkdir()
    (folder / "neighbour_of_env.py").write_text("LENGTH = 3")
    (folder / "env.py").write_text(
        "import gymnasium, neighbour_of_env\n"
        "from rollick.envs.testing import Clock\n"
        "def make(): return Clock(neighbour_of_env.LENGTH)\n"
        "gymnasium.register('FromFile-v0', make, reward_threshold=3)\n"
    )
    return folder / "env.py"


def test_an_id_gives_the_envs_own_facts():
    env = EnvFactory("CartPole-v1")(3)
    assert (env.name, env.num_envs) == ("CartPole-v1", 3)
    assert (env.reward_threshold, env.max_episode_steps, env.render_fps) == (475, 500, 50)


@pytest.mark.parametrize(
    "source", ["rollick.envs.testing:Clock", Clock, partial(Clock, 2), lambda: Clock()]
)
def test_classes_functions_and_their_paths(source):
    env = EnvFactory(source)(2)
    assert (env.name, env.num_envs) == ("Clock", 2)


def test_a_module_or_file_may_register_the_id(env_file):
    assert EnvFactory("gymnasium.envs:Acrobot-v1")(1).name == "Acrobot-v1"
    assert EnvFactory(f"{env_file}:FromFile-v0")(1).reward_threshold == 3


def test_a_function_from_a_file_finds_its_way_back(env_file):
    make = import_object(f"{env_file}:make")
    assert import_path(make) == f"{env_file.resolve()}:make"
    assert EnvFactory(import_path(make))(1).name == "Clock"


def test_kwargs_and_wrappers_reach_every_copy():
    env = EnvFactory(Clock, {"length": 9}, [partial(TimeLimit, max_episode_steps=1)])(2)
    env.reset()
    assert env.step({"default": [0, 0]})["default"].endings.truncated.tolist() == [True, True]


def test_a_vector_env_is_given_the_count_only_if_it_asks():
    assert EnvFactory(lambda num_envs: gymnasium.make_vec("CartPole-v1", num_envs))(5).num_envs == 5
    assert EnvFactory(lambda: gymnasium.make_vec("CartPole-v1", 2))(5).num_envs == 2


@pytest.mark.parametrize(
    ("source", "kwargs", "message"),
    [
        ("Cartpole-v1", {}, "Did you mean 'CartPole-v1'"),
        ("LunarLander-v2", {}, "Did you mean 'LunarLander-v3'"),
        ("no_such_module:Env", {}, "Cannot import no_such_module"),
        ("rollick.envs.testing:Clok", {}, "Did you mean 'Clock'"),
        ("missing.py:Env", {}, "There is no file"),
        (r"C:\My Game\env.py:Env", {}, "There is no file"),
        ("env.py", {}, "as in env.py:MyEnv"),
        ("math:pi", {}, "is a float"),
        (lambda: 3, {}, "built a int"),
        ("CartPole-v1", {"gravty": 1}, "unexpected keyword argument 'gravty'"),
    ],
)
def test_mistakes_are_explained(source, kwargs, message):
    with pytest.raises(UsageError, match=message):
        EnvFactory(source, kwargs)(1)


def test_a_factory_that_returns_one_object_is_refused():
    only = Clock()
    with pytest.raises(UsageError, match="new env each time"):
        EnvFactory(lambda: TimeLimit(only, 5))(2)


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "Box2D", None)
    for name in [name for name in sys.modules if name.startswith("gymnasium.envs.box2d")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(UsageError, match=r'pip install "\.\[box2d\]"'):
        EnvFactory("LunarLander-v3")(1)
    with pytest.raises(UsageError, match=r'pip install "\.\[video\]"'):
        import_extra("no_such_module", "video")


@pytest.mark.parametrize("name", ["NormalizeObservation", "NormalizeReward"])
def test_wrappers_whose_statistics_would_be_lost_are_refused(name):
    wrapper = getattr(gymnasium.wrappers, name)
    for source in (
        lambda: TimeLimit(wrapper(Clock()), 5),
        lambda: gymnasium.vector.SyncVectorEnv([lambda: wrapper(Clock())]),
        lambda: getattr(gymnasium.wrappers.vector, name)(gymnasium.make_vec("CartPole-v1")),
    ):
        with pytest.raises(UsageError, match=f"Remove the wrapper {name}"):
            EnvFactory(source)(1)


def test_the_time_limit_of_an_unregistered_env_is_found():
    assert EnvFactory(lambda: TimeLimit(Clock(), 12_000))(1).max_episode_steps == 12_000
