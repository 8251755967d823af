import json
import os
import runpy
import struct
import subprocess
import sys

import optuna


def test_the_search_prunes_poor_trials_before_their_end(data_file):
    search = runpy.run_path(str(data_file("examples/optuna_search.py")))["search"]
    study = search("CartPole-v1", trials=7, steps=10_240)
    pruned = study.get_trials(states=[optuna.trial.TrialState.PRUNED])
    assert pruned
    assert all(trial.last_step < 10_240 for trial in pruned)
    assert study.best_value == study.best_trial.intermediate_values[10_240] > 100


def records(log):
    """Read a short log: a header, then a checksum, length and kind before each record."""
    from wandb.proto.wandb_internal_pb2 import Record

    position = 7
    while position < len(log):
        _, length, _ = struct.unpack_from("<IHB", log, position)
        position += 7 + length
        yield Record.FromString(log[position - length : position])


def test_weights_and_biases_gets_the_config_and_every_iteration(data_file, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    folders = ["HOME", "WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"]
    command = [sys.executable, data_file("examples/wandb_logging.py"), "--steps", "4096"]
    private = os.environ | dict.fromkeys(folders, str(tmp_path))
    subprocess.run(command, cwd=tmp_path, env=private, check=True)
    (log,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    found = list(records(log.read_bytes()))

    def values(items):
        return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}

    config = values(next(one for one in found if one.HasField("run")).run.config.update)
    assert (config["env"], config["steps"]) == ("CartPole-v1", 4096)
    rows = [values(one.history.item) for one in found if one.HasField("history")]
    assert [row["steps"] for row in rows] == [row["_step"] for row in rows] == [2048, 4096]
    assert all(row["return_mean"] > 8 for row in rows)
