import json
import subprocess
import sys


def rollick(*arguments):
    command = [sys.executable, "-m", "rollick.cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_info_counts_what_convert_wrote(shared_data, tmp_path):
    source = shared_data / "rllib/cartpole/small.json"
    done = rollick("data", "convert", source, "--out", tmp_path / "a", "--env", "CartPole-v1")
    assert "Columns not read: infos" in done.stdout
    found = json.loads(rollick("data", "info", tmp_path / "a", "--json").stdout)
    assert (found["steps"], found["episodes"], found["reward_sum"]) == (102, 3, 102)
    assert found["policies"]["default"]["spaces_stated"]


def test_bad_data_is_the_users_mistake(tmp_path):
    (tmp_path / "a.json").write_text('{"type": "SampleBatch", "obs": [[0.1, ')
    done = rollick("data", "info", tmp_path / "a.json")
    assert done.returncode == 2
    assert done.stderr == f"Error: {tmp_path / 'a.json'}, line 1: the line is cut off.\n"


def test_a_policy_is_recorded_cloned_without_an_env_and_judged_from_the_log(tmp_path):
    run, logs, clone = (tmp_path / name for name in ("run", "logs", "clone"))
    rollick("train", "CartPole-v1", "--steps", 1, "--out", run, "--set", "capture=false")
    played = rollick("eval", run, "--episodes", 12, "--explore", "--output", logs, "--json")
    rollick("train", "--algo", "bc", "--steps", 50, "--set", f"input={logs}", "--out", clone)
    found = json.loads(rollick("eval", clone, "--input", logs, "--set", "gamma=1", "--json").stdout)
    assert list(found["estimates"]) == ["logged", "is", "wis", "dm", "dr"]
    assert found["estimates"]["logged"]["value"] == json.loads(played.stdout)["return_mean"]
