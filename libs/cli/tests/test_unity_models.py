"""Models for Unity, on the command line."""

import pytest
from typer.testing import CliRunner

from rollick.cli import app
from rollick.envs.unity.player import build
from rollick.rl import Trainer
from rollick.rl.unity import check_unity_model


def rollick(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def scored(*arguments):
    result = rollick("eval", *arguments)
    assert result.exit_code == 0, result.output
    return [line for line in result.stdout.splitlines() if not line.startswith("Against")]


@pytest.fixture(scope="module")
def duel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("duel")
    game = f"unity:{build(folder / 'Duel', {'game': 'duel', 'max_step': 30})}"
    settings = {"workers": 0, "rollout_steps": 96, "eval_every": 0, "seed": 0}
    with Trainer(game, out=folder / "run", **settings) as trainer:
        trainer.train(300)
    run, model = folder / "run", folder / "Duel.onnx"
    assert rollick("export", run, "--format", "unity", "--out", model).exit_code == 0
    check_unity_model(model)
    return run, model, f"env={game}"


def test_an_export_scores_as_its_run_does(duel):
    run, model, env = duel
    assert scored(model, "--set", env) == scored(run)


def test_a_model_can_be_either_side_of_a_match(duel):
    run, model, env = duel
    wanted = scored(run, "--against", run)
    assert scored(run, "--against", model) == wanted
    assert scored(model, "--set", env, "--against", run) == wanted


def test_a_model_is_scored_in_the_behaviours_that_it_fits(shared_data, tmp_path):
    game = build(tmp_path / "Two", {"game": "ball", "max_step": 20}, "reach")
    model = shared_data / "unity" / "onnx" / "3DBall.onnx"
    (summary,) = scored(model, "--set", f"env=unity:{game}", "--episodes", 20)
    assert summary.startswith("20 episodes")


def test_mistakes_are_named(duel, tmp_path):
    run, model, env = duel
    plain = tmp_path / "plain.onnx"
    rollick("export", run, "--out", plain)
    for arguments, message in [
        (["export", run, "--format", "unity", "--out", plain, "--opset", 11], "--opset is for"),
        (["eval", model], "--set env=unity:PATH"),
        (["eval", model, "--set", env, "--output", tmp_path], "need a run"),
        (["eval", run, "--against", "absent.onnx"], "no model at absent.onnx"),
        (["eval", model, "--set", "env=Pendulum-v1"], "does not fit the behaviour"),
        (["eval", plain, "--set", "env=CartPole-v1"], "obs: Unity feeds no input"),
    ]:
        result = rollick(*arguments)
        assert result.exit_code == 2
        assert message in result.output
