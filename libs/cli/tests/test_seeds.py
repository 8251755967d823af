"""`rollick train --seeds` and `rollick plot`."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest
from typer.testing import CliRunner

from rollick.cli import app
from rollick.cli._flags import parse_seeds
from rollick.rl.checkpoint import Checkpoint

TRAIN = [sys.executable, "-m", "rollick.cli", "train", "--out", "a", "--json"]


@pytest.mark.parametrize(
    ("text", "seeds"),
    [("0-2", [0, 1, 2]), ("7", [7]), ("0,3,7", [0, 3, 7]), (" 9, 1 \u2013 2,", [9, 1, 2])],
)
def test_seeds_are_numbers_and_ranges(text, seeds):
    assert list(parse_seeds(text)) == seeds


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_ctrl_c_saves_every_seed_and_resuming_starts_those_that_waited(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = "Pendulum-v1 --seeds 0-2 --parallel 2 --steps 1e9 --set eval_every=0"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*TRAIN, *flags.split()], **pipes) as process:
        training = set()
        while len(training) < 2:
            if "steps/s" in (line := next(process.stderr)):
                training.add(line.split()[1])
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in errors) == (130, False)
    psutil.wait_procs(family, timeout=0.5)
    assert all(not one.is_running() or one.status() == psutil.STATUS_ZOMBIE for one in family)
    *started, waiting = json.loads(output)["seeds"]
    assert "steps" not in waiting
    for seed in started:
        assert seed["reason"] == "interrupted"
        assert Checkpoint.read(seed["run"]).description["progress"]["steps"] == seed["steps"] > 0

    assert "already holds" in CliRunner().invoke(app, "train Pendulum-v1 --out a").stderr
    assert "such as a/seed-0" in CliRunner().invoke(app, "eval a").stderr
    other = CliRunner().invoke(app, "train Acrobot-v1 --out a --resume")
    assert "was trained on Pendulum-v1" in other.stderr

    total = max(seed["steps"] for seed in started) + 2048
    result = json.loads(subprocess.check_output([*TRAIN, "--resume", "--steps", str(total)]))
    assert [seed["steps"] for seed in result["seeds"]] == [total] * 3
    assert result["steps"] == 3 * total
    returns = [seed["return_mean"] for seed in result["seeds"]]
    assert result["return_mean"] == pytest.approx(sum(returns) / 3)

    plotted = CliRunner().invoke(app, "plot a --metric entropy --x seconds --out new/b.png")
    assert plotted.output == "a: 3 runs\nWrote new/b.png\n"
    assert (tmp_path / "new/b.png").read_bytes().startswith(b"\x89PNG")


def test_a_failed_seed_exits_with_one_and_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "game.py").write_text(
        "from rollick.envs.testing import Clock, Faulty\n"
        "def make(): return Faulty(Clock(), 'reward', float('nan'))"
    )
    done = CliRunner().invoke(app, "train game.py:make --seeds 3")
    assert done.exit_code == 1
    assert "Seed 3 failed: Clock returned NaN" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train CartPole-v1 --seeds 4-0", "as in 0-4"),
        ("train CartPole-v1 --seeds 0..4", "as in 0-4"),
        ("train CartPole-v1 --seeds 0-99999999999", "10,000"),
        ("train CartPole-v1 --seeds 0-2 --seed 1", "not --seed"),
        ("train CartPole-v1 --seeds 0-2 --address auto", "this machine"),
        ("train CartPole-v1 --parallel 2", "needs --seeds"),
        ("plot nowhere", "no run folder at nowhere"),
    ],
)
def test_a_mistake_gets_status_two_and_changes_nothing(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = CliRunner().invoke(app, arguments)
    assert (done.exit_code, message in done.stderr) == (2, True), done.output
    assert not list(tmp_path.iterdir())
