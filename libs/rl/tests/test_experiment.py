"""Several seeds at once, and pictures of runs."""

import json
import os

import numpy as np
import psutil
import pytest
from PIL import Image

from rollick.envs import UsageError
from rollick.rl import Trainer
from rollick.rl.checkpoint import Checkpoint
from rollick.rl.trainer import ExperimentFolder, SeedError, plot_runs, train_seeds
from rollick.rl.trainer._curve import Line

QUICK = dict(steps=512, rollout_steps=16, eval_episodes=2, learning_rate={"start": 1e-3, "end": 0})


def weights(run):
    return {name: one.tobytes() for name, one in Checkpoint.read(run).tensors.items()}


def test_a_seed_trains_as_it_would_alone_though_others_fail_and_those_resume(tmp_path):
    def sabotage(trainer, metrics):
        if trainer.config.seed == 1:
            raise ValueError("no luck")
        if trainer.config.seed == 2:
            os._exit(7)

    out, before = tmp_path / "all", set(psutil.Process().children())
    with pytest.raises(SeedError, match=r"(?s)Seed 1 failed.*no luck.*Seed 2.*status 7") as caught:
        train_seeds("CartPole-v1", [1, 2, 5], out=out, parallel=2, callbacks=[sabotage], **QUICK)
    assert [run.error is None for run in caught.value.runs] == [False, False, True]
    left = set(psutil.Process().children()) - before
    assert all("_reaper" in " ".join(one.cmdline()) for one in left)

    with Trainer("CartPole-v1", seed=5, out=tmp_path / "alone", **QUICK) as trainer:
        assert trainer.train().return_mean == caught.value.runs[2].result.return_mean
    assert weights(out / "seed-5") == weights(tmp_path / "alone")
    assert (out / "seed-5/config.yaml").read_text() == (tmp_path / "alone/config.yaml").read_text()

    (resumed,) = train_seeds(seeds=[2], out=out, resume=True)
    assert (resumed.result.steps, resumed.result.reason) == (512, "steps")
    assert weights(out / "seed-2") != weights(out / "seed-5")
    assert ExperimentFolder(out).read()[0] == [1, 2, 5]
    assert Image.open(out / "learning_curve.png").format == "PNG"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(seeds=[]), "from 1 to 10,000"),
        (dict(seeds=range(10**12)), "from 1 to 10,000"),
        (dict(seeds=5), "range"),
        (dict(seeds=[1, 2, 1]), "Seed 1 is given twice"),
        (dict(seeds=[-1]), "negative"),
        (dict(seeds=[0], seed=1), "not both"),
        (dict(seeds=[0], parallel=0), "at least 1"),
        (dict(seeds=[0], epoch=1), "Did you mean 'epochs'"),
        (dict(seeds=[0], resume=True), "holds no experiment"),
        (dict(seeds=range(50), parallel=1, device="cuda:99"), "GPUs"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_folder(arguments, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        train_seeds("CartPole-v1", out=tmp_path / "a", **arguments)
    assert not list(tmp_path.iterdir())


def write_run(folder, points, seed=0, epochs=4):
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(f"env: X\nseed: {seed}\nepochs: {epochs}\n")
    rows = [{"steps": x, "seconds": x / 100, "return_mean": y} for x, y in points]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def test_a_band_spans_the_steps_that_every_seed_covers():
    seeds = [np.array([[0, 0], [10, 10], [20, 0]]), np.array([[5, 1], [15, 21]])]
    assert Line("a", seeds).summary().tolist() == [
        [5, 3, 1, 5],
        [10, 10.5, 10, 11],
        [15, 13, 5, 21],
    ]


def test_runs_that_differ_only_by_seed_share_a_line_but_a_rerun_does_not(tmp_path):
    points = [(1, 1), (2, 2)]
    for name, seed, epochs in [("a", 0, 4), ("b", 1, 4), ("c", 2, 9), ("d", 0, 4)]:
        write_run(tmp_path / "runs" / name, points, seed, epochs)
    for seed in (0, 1):
        write_run(tmp_path / "runs/e" / f"seed-{seed}", points, seed)
    ExperimentFolder(tmp_path / "runs/e").write([0, 1, 2], {})
    lines = plot_runs(tmp_path / "runs", tmp_path / "runs/a", out=tmp_path / "a.png")
    assert {name: len(runs) for name, runs in lines.items()} == {"a, b": 2, "c": 1, "d": 1, "e": 2}
    seeds = [tmp_path / "runs/e/seed-0", tmp_path / "runs/e/seed-1"]
    assert list(plot_runs(*seeds, out=tmp_path / "a.png")) == ["e"]
    assert list(plot_runs(tmp_path / "runs/e", seeds[0], out=tmp_path / "a.png")) == ["e", "seed-0"]


def test_the_picture_has_the_mean_in_its_band(tmp_path):
    for seed, level in enumerate([0, 10, 50]):
        write_run(tmp_path / f"{seed}", [(0, level), (100, level)], seed)
    plot_runs(tmp_path, out=tmp_path / "a.png", x="seconds")
    column = np.asarray(Image.open(tmp_path / "a.png"))[55:390, 400].astype(int)
    assert (column[:, 2] - column[:, 0] > 15).mean() > 0.95
    assert 50 * (1 - column[:, 0].argmin() / len(column)) == pytest.approx(20, abs=0.5)


def test_names_are_drawn_as_they_are_and_equal_ones_are_told_apart(tmp_path):
    name = "$x^{ [b] & é"
    runs = [write_run(tmp_path / top / name, [(1, n)], epochs=n) for n, top in enumerate("ab")]
    assert list(plot_runs(*runs, out=tmp_path / "a.png")) == [f"a/{name}", f"b/{name}"]


@pytest.mark.parametrize(
    ("folder", "options", "message"),
    [
        ("nowhere", {}, "no run folder at"),
        ("empty", {}, "holds no run"),
        ("a", dict(metric="return_maen"), "Did you mean 'return_mean'"),
        ("a", dict(x="hours"), "steps or seconds"),
        ("a", dict(out="a/config.yaml"), "should end in .png"),
    ],
)
def test_a_plot_that_cannot_be_drawn_says_why(folder, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path / "a", [(1, 1)])
    (tmp_path / "empty").mkdir()
    with pytest.raises(UsageError, match=message):
        plot_runs(folder, **{"out": "a.png"} | options)
    assert not (tmp_path / "a.png").exists()
