"""The command line, run as a user runs it."""

import json
import os
import re
import signal
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from typer.testing import CliRunner

from rollick.cli import app
from rollick.rl import Policy
from rollick.runtime import testing

ROLLICK = [sys.executable, "-m", "rollick.cli"]
QUICK = ["--set", "rollout_steps=16", "--set", "eval_episodes=2", "--seed", "0"]
posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals and terminals")

CHATTY_ENV = """
import os
from rollick.envs.testing import Clock, Faulty

def make(length=4):
    print("from Python")
    os.write(1, b"from C\\n")
    return Clock(length)

def broken():
    return Faulty(Clock(), "reward", float("nan"), after=40)
"""


def rollick(*arguments, cwd, **options):
    command = [*ROLLICK, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)


def in_process(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli") / "my run é"
    assert (
        in_process("train", "Pendulum-v1", "--steps", "256", "--out", folder, *QUICK).exit_code == 0
    )
    return folder


def test_help_imports_neither_pytorch_nor_gymnasium(tmp_path):
    done = rollick("--help", cwd=tmp_path, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert all(command in done.stdout for command in ("train", "eval", "export", "check"))
    imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert "typer" in imported
    assert not imported & {"torch", "gymnasium"}


def test_one_command_solves_cartpole_with_no_compiler_and_no_trace_outside_the_run(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    bare = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    bare |= {
        "PATH": "",
        "HOME": str(home),
        "XDG_CACHE_HOME": str(home),
        "PYTHONPROFILEIMPORTTIME": "1",
    }
    done = rollick("train", "CartPole-v1", "--seed", "0", cwd=tmp_path, env=bare)
    assert re.search(r"[\d,]+ steps/s  return [\d.]+  \d:\d\d:\d\d left\n", done.stdout)
    assert "Reached the target return" in done.stdout
    assert "\x1b" not in done.stdout
    assert not re.search(r"eagerly|\| +(sympy|torch._dynamo)$", done.stderr, re.MULTILINE)
    assert not list(home.rglob("*onnxruntime*"))
    scored = json.loads(rollick("eval", "runs/CartPole-v1-1", "--json", cwd=tmp_path).stdout)
    assert (scored["episodes"], scored["return_mean"] > 400) == (10, True)


def test_json_stands_alone_on_standard_output_and_the_run_works_from_elsewhere(tmp_path):
    (tmp_path / "game.py").write_text(CHATTY_ENV)
    (tmp_path / "c.yaml").write_text("env: game.py:make\nsteps: 9999\nenv_kwargs: {length: 8}")
    done = rollick(
        "train", "c.yaml", "--steps", "2.56e2", "--out", "a", "--json", *QUICK, cwd=tmp_path
    )
    result = json.loads(done.stdout)
    assert (result["steps"], result["gradient_steps"], result["return_mean"]) == (256, 20, 8)
    assert result["seconds"] > 0
    done = rollick("eval", ".", "--episodes", "3", "--json", cwd=tmp_path / "a")
    assert json.loads(done.stdout)["returns"] == [8, 8, 8]


def test_a_nan_from_the_env_exits_with_one_and_keeps_the_run(tmp_path):
    (tmp_path / "game.py").write_text(CHATTY_ENV)
    done = rollick("train", "game:broken", "--out", "a", *QUICK, cwd=tmp_path)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "Clock returned NaN in its reward" in done.stderr
    assert Policy.load(tmp_path / "a").encoder.leaves[0].count == 256


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_signal_leaves_a_run_that_resumes(name, tmp_path):
    number = getattr(signal, name)
    command = [*ROLLICK, "train", "Pendulum-v1", "--steps", "1e9", "--out", "a", "--json", *QUICK]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        assert any("steps/s" in line for line in process.stderr)
        process.send_signal(number)
        output, errors = process.communicate(timeout=60)
    steps = int(Policy.load(tmp_path / "a").encoder.leaves[0].count)
    if name != "SIGKILL":
        assert (process.returncode, "Traceback" in errors) == (128 + number, False)
        assert json.loads(output)["steps"] == steps > 0
    done = in_process("train", "--out", tmp_path / "a", "--resume", "--steps", steps + 128)
    assert f"Finished after {steps + 128:,} steps" in done.output


@posix_only
def test_a_terminal_gets_a_live_bar(tmp_path):
    import pty

    ours, theirs = pty.openpty()
    command = [*ROLLICK, "train", "CartPole-v1", "--steps", "256", *QUICK]
    subprocess.run(
        command, cwd=tmp_path, stdout=theirs, env=os.environ | {"TERM": "xterm"}, check=True
    )
    os.set_blocking(ours, False)
    shown = os.read(ours, 65536).decode()
    assert all(part in shown for part in ("\x1b[2K", "256/256", "steps/s", "return", "left"))


def test_runs_are_numbered_and_resume_takes_the_last(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        in_process("train", "CartPole-v1", "--steps", "128", *QUICK)
    assert "has done its 128 steps" in in_process("train", "CartPole-v1", "--resume").output
    in_process("train", "CartPole-v1", "--resume", "--steps", "256")
    assert [Policy.load(f"runs/CartPole-v1-{n}").encoder.leaves[0].count for n in (1, 2)] == [
        128,
        256,
    ]


def test_the_export_gives_the_actions_of_the_loaded_policy(run, tmp_path):
    assert (
        in_process("export", run, "--format", "onnx", "--out", tmp_path / "p.onnx").exit_code == 0
    )
    session, policy = onnxruntime.InferenceSession(tmp_path / "p.onnx"), Policy.load(run)
    for count in (1, 7):
        obs = np.random.default_rng(count).normal(size=(count, 3)).astype(np.float32)
        (found,) = session.run(None, {"obs": obs})
        np.testing.assert_allclose(found, policy.get_actions(obs).action, atol=1e-6)


def test_filming_does_not_change_the_score(run, tmp_path):
    score = ["eval", run, "--episodes", "2", "--set", "env_kwargs.max_episode_steps=9"]
    filmed = in_process(*score, "--video", tmp_path / "a.mp4")
    assert (tmp_path / "a.mp4").stat().st_size > 1000
    assert filmed.output.endswith(in_process(*score).output)


def test_check_prints_a_config_that_checks_the_same(tmp_path):
    (tmp_path / "a.yaml").write_text("env: CartPole-v1\nlearning_rate: 3e-4")
    printed = in_process("check", tmp_path / "a.yaml").stdout
    assert all(line in printed for line in ("learning_rate: 0.0003\n", "epochs: 10\n"))
    (tmp_path / "b.yaml").write_text(printed)
    assert in_process("check", tmp_path / "b.yaml").stdout == printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train", "Name an env"),
        ("train CartPol-v1", "Did you mean 'CartPole-v1'"),
        ("train CartPole-v1 --algo po", "Did you mean 'ppo'"),
        ("train CartPole-v1 --set epoch=3", "Did you mean 'epochs'"),
        ("train CartPole-v1 --set epochs", "KEY=VALUE"),
        ("train CartPole-v1 --set model.hidden=[1", "not valid YAML"),
        ("train CartPole-v1 --steps 0", "steps is 0"),
        ("train CartPole-v1 --set device=cuda:99", "GPUs"),
        ("train Pendulum-v1 --algo dqn", "Use sac or ppo"),
        ("train Hopper-v3", "cannot be built"),
        ("train missing.yaml", "Cannot read missing.yaml"),
        ("train CartPole-v1 --resume", "no run of CartPole-v1"),
        ("train Pendulum-v1 --out RUN", "already holds a run"),
        ("train Pendulum-v1 --out RUN/config.yaml", "in the way"),
        ("train Pendulum-v1 --out RUN/config.yaml/a", "Cannot use"),
        ("train Acrobot-v1 --out RUN --resume", "was trained on Pendulum-v1"),
        ("eval nowhere", "no run at nowhere"),
        ("eval RUN/config.yaml", "not a checkpoint"),
        ("eval RUN --video a.txt", "should end in"),
        ("export RUN --out RUN/config.yaml", "left as it is"),
        ("export RUN --out a.onnx --opset 3", "from 9 to 17"),
        ("check CartPole-v1 --set gamma=2", "gamma is 2"),
        ("check Nothing-v0", "Unknown env"),
    ],
)
def test_a_mistake_gets_a_few_lines_and_status_two_and_changes_nothing(
    arguments, message, run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    before = files(run)
    done = in_process(*(word.replace("RUN", str(run)) for word in arguments.split()))
    assert (done.exit_code, message in done.stderr) == (2, True), done.output
    assert len(done.stderr.splitlines()) <= 3
    assert (files(run), list(tmp_path.iterdir())) == (before, [])


@pytest.mark.parametrize("command", ["eval", "export --out p.onnx", "train --resume --out"])
def test_a_damaged_checkpoint_is_named_and_left_alone(command, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "checkpoints").mkdir()
    latest = "checkpoints/latest.safetensors"
    (tmp_path / latest).write_bytes((run / latest).read_bytes()[:-9])
    before = files(tmp_path)
    done = in_process(*command.split(), tmp_path)
    assert (done.exit_code, "latest.safetensors is damaged" in done.stderr) == (2, True)
    assert files(tmp_path) == before


def test_workers_run_an_env_and_a_model_from_a_file(tmp_path):
    (tmp_path / "game.py").write_text(
        CHATTY_ENV + "from torch.nn import Identity\nclass Net(Identity): ..."
    )
    settings = ["--set", "workers=2", "--set", "model.custom=game.py:Net"]
    done = rollick(
        "train", "game.py:make", "--steps", "256", "--json", *settings, *QUICK, cwd=tmp_path
    )
    assert json.loads(done.stdout)["return_mean"] == 4


@pytest.mark.ray
def test_an_address_samples_on_a_cluster(tmp_path):
    (tmp_path / "game.py").write_text(
        "import ray\nfrom rollick.envs.testing import Clock\n"
        "def make(): return Clock(2 if ray.get_runtime_context().get_actor_id() else 9)"
    )
    with testing.private_ray(), testing.ray_cluster({"num_cpus": 1}, {"num_cpus": 1}) as cluster:
        flags = ["--address", cluster.address, "--steps", "256", "--out", "a", "--json"]
        done = rollick("train", "game.py:make", *flags, *QUICK, cwd=tmp_path)
    assert (done.returncode, json.loads(done.stdout)["return_mean"]) == (0, 2), done.stderr
    assert "workers: 2\n" in (tmp_path / "a" / "config.yaml").read_text()


def test_a_league_is_scored_by_seat_against_chance_or_another_run_and_any_policy_exports(tmp_path):
    game, run = "pettingzoo:classic/tictactoe-v3", tmp_path / "run"
    in_process("train", game, "--steps", 1, "--out", run, "--set", "self_play=true", *QUICK)
    found = json.loads(rollick("eval", run, "--episodes", 8, "--json", cwd=run).stdout)
    assert [sum(seat.values()) for seat in found["seats"].values()] == [4, 4]
    assert found["wins"] + found["draws"] + found["losses"] == 8
    # Whoever has the seat that wins one greedy game loses it from the other.
    mirror = json.loads(rollick("eval", run, "--against", run, "--json", cwd=run).stdout)
    assert mirror["wins"] == mirror["losses"]
    assert "player_2" in in_process("eval", run, "--policy", "default@0").stdout
    assert (
        in_process("export", run, "--policy", "default@0", "--out", run / "a.onnx").exit_code == 0
    )
    assert "Did you mean 'default'" in in_process("eval", run, "--policy", "defualt").stderr
