import json
from datetime import date

import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

from rollick.envs import UsageError
from rollick.envs.testing import Clock
from rollick.rl.trainer import load_config, to_yaml

CLEAN = "env: CartPole-v1\nsteps: 500000\nlearning_rate: 0.0003\nenv_kwargs: {gravity: 0.001}\n"


def from_file(folder, contents):
    (folder / "é c.yaml").write_bytes(
        contents if isinstance(contents, bytes) else contents.encode()
    )
    return load_config(folder / "é c.yaml")


@pytest.mark.parametrize(
    "contents",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("500000", "5e5").replace("0.0003", "3e-4").replace("0.001", "1e-3"),
        CLEAN.replace("500000", "500_000"),
        CLEAN.replace("500000", "0500000"),
        CLEAN.replace("env_kwargs: {gravity: 0.001}", "env_kwargs.gravity: 0.001"),
        f"---\n# Réglages\n{CLEAN}\n\n",
    ],
)
def test_files_as_people_save_them(contents, tmp_path):
    assert from_file(tmp_path, contents) == from_file(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (CLEAN + "steps: 1\n", "line 5.*duplicate key"),
        (CLEAN + "model:\n\thidden: [1]\n", "line 6"),
        ("# Réglages\n".encode("cp1252"), "UTF-8"),
        ("", "should hold keys"),
        ("env: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("env: &a [*a]", "levels"),
        ("env: " + "[" * 5000, "levels"),
        (
            "a0: &a0 [x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
            "values",
        ),
        ("#" * 1_000_001, "larger than"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_bad_files_are_refused_with_the_cause(contents, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        from_file(tmp_path, contents)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algo": "pp0"}, "Unknown algorithm 'pp0'. Did you mean 'ppo'"),
        ({"learningrate": 1}, "Unknown key 'learningrate'. Did you mean 'learning_rate'"),
        ({"model.hiden": [1]}, "Did you mean 'model.hidden'"),
        ({"hidden": [1]}, "Did you mean 'model.hidden'"),
        ({"gamma": 1.5}, "gamma is 1.5, but should be less than or equal to 1"),
        ({"learning_rate": -1}, "learning_rate.* is -1, but should be greater than or equal to 0"),
        ({"model.hidden": [8, 0]}, "model.hidden.1 is 0"),
        ({"epochs": 2.5}, "epochs is 2.5"),
        ({"epochs": True}, "epochs is True, but should be a number"),
        ({"stop_return": float("nan")}, "finite"),
        ({"device": "gpu"}, "auto, cpu, cuda"),
        ({"env": Clock()}, "not what it builds"),
        ({"gamma": 2, "epochs": 0}, "gamma is 2.*\nepochs is 0"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(UsageError, match=message):
        load_config("CartPole-v1", settings)


def test_later_sources_win_and_nested_keys_merge():
    first = load_config("CartPole-v1", model={"hidden": [3], "activation": "relu"}, seed=0)
    merged = load_config(first, {"model.hidden": [5], "epochs": 1}, epochs=np.int64(2))
    assert (merged.model.hidden, merged.model.activation) == ((5,), "relu")
    assert (merged.seed, merged.epochs) == (0, 2)


def test_a_resolved_config_reads_back_the_same(tmp_path):
    config = load_config(
        "rollick.envs.testing:Clock",
        wrappers=["FlattenObservation", {"name": "TimeLimit", "kwargs": {"max_episode_steps": 1}}],
        env_kwargs={"length": [2, 3]},
        learning_rate={"start": 1e-5, "via": [[0.5, 1]], "end": 0},
    )
    assert from_file(tmp_path, to_yaml(config.to_plain())) == config
    env = config.env_factory()(1)
    env.reset()
    assert env.step({"default": [0]})["default"].endings.truncated


def test_code_is_saved_as_its_path():
    plain = load_config(Clock, wrappers=[TimeLimit]).to_plain()
    assert plain["env"] == "rollick.envs.testing:Clock"
    assert plain["wrappers"][0]["name"] == "gymnasium.wrappers.common:TimeLimit"


@pytest.mark.parametrize(
    "settings", [{"env": lambda: Clock()}, {"env_kwargs": {"map": np.ones(2)}}]
)
def test_what_cannot_be_saved_is_asked_for_again(settings):
    plain = load_config("CartPole-v1", settings).to_plain()
    with pytest.raises(UsageError, match=f"{next(iter(settings))} is .*pass it again"):
        load_config(plain)
    assert load_config(plain, settings).to_plain() == plain


def test_a_file_beside_the_config_is_found_from_anywhere(tmp_path):
    (tmp_path / "game.py").touch()
    assert from_file(tmp_path, "env: game.py:Game").env == f"{tmp_path.resolve() / 'game.py'}:Game"


def test_an_unknown_wrapper_is_named():
    with pytest.raises(UsageError, match="Did you mean 'TimeLimit'"):
        load_config("CartPole-v1", wrappers="TimeLimt").env_factory()(1)


def test_arguments_come_back_equal_and_of_the_same_type(tmp_path):
    kwargs = {
        "a": (1, [2, (3,)]),
        "b": float("inf"),
        "c": {0: 1.0, (1, 2): "x"},
        "d": date(2020, 1, 2),
        "e": tmp_path,
    }
    saved = json.loads(
        json.dumps(load_config("X-v0", env_kwargs=kwargs).to_plain(), allow_nan=False)
    )
    assert repr(from_file(tmp_path, to_yaml(saved)).env_kwargs) == repr(kwargs)
    assert load_config(saved, {"env_kwargs.c": {5: 6}}).env_kwargs["c"] == {5: 6}


def test_a_wrapper_by_name_suits_a_vector_env():
    config = load_config(
        "gymnasium:make_vec", env_kwargs={"id": "Blackjack-v1"}, wrappers="FlattenObservation"
    )
    assert config.env_factory()(2).behaviors["default"].observation_space.shape == (45,)
