"""From the keys of an ML-Agents config to Rollick's."""

import secrets
from pathlib import Path
from typing import Any

from rollick.envs import UsageError
from rollick.rl.checkpoint import Checkpoint
from rollick.rl.mlagents._behaviors import Behavior, Learned, Network
from rollick.rl.mlagents._options import RunOptions
from rollick.rl.mlagents._results import Results
from rollick.rl.trainer import load_config
from rollick.rl.trainer._members import config_of

_VISION = {"nature_cnn": "nature", "match3": "board", "fully_connected": "flat"}
# Where linear schedules end.
_LAST_RATE, _LAST_EPSILON, _LAST_BETA = 1e-10, 0.1, 1e-5
# Summaries, checkpoints, lessons and opponents are seen to between rollouts of at most these sizes.
_LONGEST_ROLLOUT = {"ppo": 4096, "poca": 4096, "sac": 256}
# Each behaviour's own `learning_stops` ends the run.
_ENDLESS = 10**15


def translate(options: RunOptions) -> dict[str, Any]:
    """Return the Rollick config that an ML-Agents one stands for.

    No player is started, and no demonstration is opened.

    Raises:
        rollick.envs.UsageError: If a value is past one of Rollick's limits.

    Example:
        >>> from rollick.rl.mlagents import read_options
        >>> config = translate(read_options())
        >>> config["env"], config["behaviors"]["*"]["update_every"]
        ('unity:editor', 10240)
    """
    run, results = options.run, Results(options)
    env, saving = run.env_settings, run.checkpoint_settings
    seed = secrets.randbelow(10_000) if env.seed < 0 else env.seed
    parameters = run.to_plain()["environment_parameters"] or {}
    if saving.inference and saving.resume:
        lessons = Checkpoint.read(results.path).description["progress"]["lessons"]
        parameters = {
            k: run.environment_parameters[k].value_in(lessons.get(k, 0)) for k in parameters
        }
    is_threaded = any(one.threaded for one in options.behaviors.values())
    # Absolute, so that the saved run finds its build from any folder.
    build = "editor" if env.env_path is None else Path(env.env_path.strip()).expanduser().absolute()
    config = {
        "env": f"unity:{build}",
        "env_kwargs": _player(run, seed, results.logs),
        "env_parameters": parameters,
        "num_envs": env.num_envs,
        "seed": seed,
        "steps": _ENDLESS,
        "eval_every": 0,
        "device": run.torch_settings.device or "auto",
        "asynchronous": is_threaded and env.env_path is not None,
        "behaviors": {
            name: _behavior(one, env.num_envs, learns=not saving.inference)
            | {"init_from": results.source_for(name, one.init_path)}
            for name, one in options.behaviors.items()
        },
    }
    try:
        checked = load_config(config)
        for name, settings in checked.behaviors.items():
            config_of(checked, name, settings)
    except UsageError as error:
        raise UsageError(f"{options.origin}, once translated: {error}") from None
    return config


def _player(run: Any, seed: int, logs: Path) -> dict[str, Any]:
    env, engine = run.env_settings, run.engine_settings.to_plain()
    return {
        "seed": seed,
        "num_areas": env.num_areas,
        "base_port": None if env.env_path is None else env.base_port,
        "timeout_wait": env.timeout_wait,
        "additional_args": env.env_args or [],
        "log_folder": str(logs.absolute()),
        "max_restarts": env.max_lifetime_restarts,
        "restart_rate": [env.restarts_rate_limit_n, env.restarts_rate_limit_period_s],
        "no_graphics": engine.pop("no_graphics"),
        "no_graphics_monitor": engine.pop("no_graphics_monitor"),
        "engine": engine,
    }


def _behavior(given: Behavior, num_envs: int, *, learns: bool) -> dict[str, Any]:
    tuned, network, signals = given.hyperparameters, given.network_settings, given.reward_signals
    gaps = [given.summary_freq // 4, given.steps_per_checkpoint, tuned.buffer_size]
    gaps += [given.self_play.swap_steps] if given.self_play else []
    rollout = min(*gaps, _LONGEST_ROLLOUT[given.trainer_type])
    extrinsic = signals.extrinsic
    return {
        "algo": given.trainer_type,
        "learning_stops": given.max_steps if learns else 0,
        "rollout_steps": max(rollout // num_envs, 1),
        "minibatch_size": tuned.batch_size,
        "learning_rate": _decay(
            tuned.learning_rate, tuned.learning_rate_schedule, _LAST_RATE, given
        ),
        "gamma": extrinsic.gamma if extrinsic else 0.99,
        "max_grad_norm": None,
        **(_off_policy(given) if given.trainer_type == "sac" else _on_policy(given)),
        "normalize_obs": network.normalize,
        "model": _model(given),
        "exploration": {
            "type": "greedy" if network.deterministic else "sampling",
            "random_steps": 0,
        },
        "rewards": {"strength": extrinsic.strength if extrinsic else 0}
        | (_learned_signals(given) if learns else {}),
        "bc": _cloning(given) if learns else None,
        "self_play": _self_play(given) if learns else None,
    }


def _decay(start: float, kind: str, end: float, given: Behavior) -> Any:
    return start if kind == "constant" else {"start": start, "end": end, "over": given.max_steps}


def _on_policy(given: Behavior) -> dict[str, Any]:
    tuned = given.hyperparameters
    return {
        "update_every": tuned.buffer_size,
        "time_horizon": given.time_horizon,
        "pad_sequences": given.network_settings.memory is not None,
        "epochs": tuned.num_epoch,
        "gae_lambda": tuned.lambd,
        "clip": _decay(tuned.epsilon, tuned.epsilon_schedule, _LAST_EPSILON, given),
        "entropy_weight": _decay(tuned.beta, tuned.beta_schedule, _LAST_BETA, given),
        "value_weight": 0.5,
        "adam_epsilon": 1e-8,
        "clip_values": True,
        "ratio_per_dimension": True,
        "entropy_per_branch": True,
        "normalize_reward": False,
    }


def _off_policy(given: Behavior) -> dict[str, Any]:
    tuned = given.hyperparameters
    return {
        "buffer_size": tuned.buffer_size,
        "save_replay": tuned.save_replay_buffer,
        "learning_starts": max(tuned.buffer_init_steps, tuned.batch_size),
        "train_every": tuned.steps_per_update,
        "train_signals_every": tuned.reward_signal_steps_per_update or tuned.steps_per_update,
        "tau": tuned.tau,
        "temperature": tuned.init_entcoef,
    }


def _model(given: Behavior) -> dict[str, Any]:
    network, is_sac = given.network_settings, given.trainer_type == "sac"
    layers, memory = _layers(network), network.memory
    # SAC's critics take the action in after the trunk, so there the layers must follow it.
    follow = is_sac and memory is None
    model = {
        "embedding": [] if follow else layers,
        "hidden": layers if follow else [],
        "shared": getattr(given.hyperparameters, "shared_critic", False),
        "action_reach": 1 if is_sac else 3,
        "vision_size": network.hidden_units,
        "attention_size": 128,
        "attention_heads": 4,
        "obs_clip": 5,
        **_kind_of(network),
    }
    if memory is not None:
        # ML-Agents counts the LSTM's output and its cell together.
        sizes = {"memory_size": memory.memory_size // 2, "sequence_length": memory.sequence_length}
        model |= {"memory": "lstm", **sizes}
    return model


def _layers(network: Network) -> list[int]:
    return [network.hidden_units] * max(network.num_layers, 1)


def _kind_of(network: Network) -> dict[str, Any]:
    return {
        "activation": "silu",
        "init": "lecun",
        "vision": _VISION.get(network.vis_encode_type, network.vis_encode_type),
        "goals": "hyper" if network.goal_conditioning_type == "hyper" else "input",
    }


def _learned_signals(given: Behavior) -> dict[str, Any]:
    signals, found = given.reward_signals, dict[str, Any]()
    if one := signals.curiosity:
        limit = 1 / one.strength if one.strength else None
        shape = {"features": None, "predictor_hidden": [256], "limit": limit}
        found["curiosity"] = _signal(one, given) | shape
    if signals.rnd:
        found["rnd"] = _signal(signals.rnd, given) | {"features": None}
    if gail := signals.gail:
        own = {"input": gail.demo_path, "use_actions": gail.use_actions, "use_vail": gail.use_vail}
        found["gail"] = _signal(gail, given) | own
    return found


def _signal(signal: Learned, given: Behavior) -> dict[str, Any]:
    return {
        "strength": signal.strength,
        "gamma": signal.gamma,
        "learning_rate": signal.learning_rate,
        "minibatch_size": given.hyperparameters.batch_size,
        "epochs": getattr(given.hyperparameters, "num_epoch", 1),
        "hidden": _layers(signal.network_settings),
        "normalize_obs": signal.network_settings.normalize,
        **_kind_of(signal.network_settings),
    }


def _cloning(given: Behavior) -> dict[str, Any] | None:
    if (cloning := given.behavioral_cloning) is None:
        return None
    rate = given.hyperparameters.learning_rate * cloning.strength
    return {
        "input": cloning.demo_path,
        "learning_rate": {"start": rate, "end": 0, "over": cloning.steps}
        if cloning.steps
        else rate,
        "epochs": cloning.num_epoch or 3,
        "minibatch_size": cloning.batch_size or given.hyperparameters.batch_size,
        "samples": cloning.samples_per_update or None,
    }


def _self_play(given: Behavior) -> dict[str, Any] | None:
    if (play := given.self_play) is None:
        return None
    return {
        "snapshot_every": play.save_steps,
        "team_change": play.team_change or 5 * play.save_steps,
        "swap_every": play.swap_steps,
        "window": play.window,
        "latest_share": play.play_against_latest_model_ratio,
        "initial_elo": play.initial_elo,
        "outcome": "final_reward",
    }
