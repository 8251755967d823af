from pathlib import Path

import pytest
from typer.testing import CliRunner

from rollick.cli._app import app
from rollick.envs.unity.player import build
from rollick.rl.trainer import parse_yaml


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.yaml").write_text("behaviors: {3DBall: {max_steps: 1, summary_freq: 8}}")


def rollick(line):
    return CliRunner().invoke(app, line.split())


def test_flags_reach_the_run_as_mlagents_learn_reads_them():
    build("Ball", "ball")
    flags = (
        "--env=Ball --run-id a --seed 0 --num-area=2 --target-frame-rate -1 --no-graphics --train"
    )
    result = rollick(f"mlagents a.yaml {flags} --deterministic --env-args --force x=1")
    assert result.exit_code == 0, result.output
    assert "[INFO] 3DBall. Step: 24." in result.output
    saved = parse_yaml(Path("results/a/configuration.yaml").read_bytes(), "It")
    env = saved["env_settings"]
    assert (env["env_args"], env["num_areas"], env["seed"]) == (["--force", "x=1"], 2, 0)
    assert saved["behaviors"]["3DBall"]["network_settings"]["deterministic"]
    again = rollick(f"mlagents a.yaml {flags}")
    assert (again.exit_code, "--force" in again.output) == (2, True)


def test_check_prints_the_translation():
    printed = parse_yaml(rollick("check a.yaml --set behaviors.3DBall.max_steps=5e3").output, "It")
    assert (printed["env"], printed.get("seed")) == ("unity:editor", None)
    assert printed["behaviors"]["3DBall"]["learning_stops"] == 5000
