"""From a run's policies to a checkpoint, and back.

Learners that are in memory lie in the checkpoint itself. Every other policy lies in a file beside
it, named by its checksum, which is written once however many checkpoints list it.
"""

import shutil
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from rollick.envs import Behavior
from rollick.rl._settings import plain_settings
from rollick.rl.algorithms import Config
from rollick.rl.checkpoint import Checkpoint
from rollick.rl.policy import AgentMapping, PolicyMap
from rollick.rl.policy._mapping import read_mapping, save_mapping
from rollick.rl.trainer import _weights
from rollick.rl.trainer._casting import roles
from rollick.rl.trainer._load_config import merge_settings
from rollick.rl.trainer._members import Member, config_of, rebuilt
from rollick.rl.trainer._progress import Progress
from rollick.rl.trainer._roster import Roster
from rollick.rl.trainer._saved import Saved

_SAVED = ("behavior", "is_own", "is_declared", "round_size", "steps")


def snapshot(roster: Roster, progress: Progress, **more: Any) -> Saved:
    """Return a copy of all that a run needs to go on."""
    policies, members, files, tensors = {}, {}, {}, {}

    def listed(file: Path) -> str:
        files[checksum := file.stem.rpartition("-")[2]] = file
        return checksum

    for policy_id, member in roster.members.items():
        members[policy_id] = {key: getattr(member, key) for key in _SAVED}
        members[policy_id]["settings"] = plain_settings(member.settings)
        if (algorithm := roster.algorithms.get(policy_id)) is not None:
            policies[policy_id] = algorithm.policy.describe()
            members[policy_id]["algo"] = algorithm.config.to_plain()["algo"]
            for name, tensor in algorithm.state_dict().items():
                tensors[f"{policy_id}/{name}"] = tensor.numpy(force=True).copy()
        else:
            policies[policy_id] = {"file": listed(roster.policies.file_of(policy_id))}
            members[policy_id]["state"] = member.state and listed(member.state)
    description = {
        "config": roster.config.to_plain(),
        "progress": asdict(progress),
        "gradient_steps": roster.gradient_steps,
        "policies": policies,
        "members": members,
        "mapping": save_mapping(roster.mapping),
        "trainable": roster.trainable,
        "files": sorted(files),
    }
    return Saved(Checkpoint(description | more, tensors), files)


def snapshot_of(roster: Roster, progress: Progress, policy_id: str) -> Checkpoint:
    """Return a checkpoint of one learner alone, with its critics."""
    algorithm = roster.algorithm(policy_id)
    state = algorithm.state_dict().items()
    description = {
        "progress": asdict(progress),
        "policies": {policy_id: algorithm.policy.describe()},
        "members": {policy_id: {"algo": algorithm.config.to_plain()["algo"]}},
    }
    return Checkpoint(description, {f"{policy_id}/{k}": one.numpy(force=True) for k, one in state})


def progress_of(checkpoint: Checkpoint) -> Progress:
    """Return a checkpoint's counters."""
    return Progress(**checkpoint.description["progress"])


def restore(roster: Roster, checkpoint: Checkpoint) -> None:
    """Bring an empty roster to where a checkpoint left it. Changes to the config then count."""
    saved, config = checkpoint.description, roster.config
    roster.gradient_steps = saved["gradient_steps"]
    for policy_id, kept in saved["members"].items():
        settings = _settings_now(checkpoint, config, policy_id)
        member = roster.members[policy_id] = Member(
            settings=settings,
            config=config_of(config, policy_id, settings),
            **{k: kept[k] for k in _SAVED},
        )
        if "file" in saved["policies"][policy_id]:
            _list_file(roster.policies, checkpoint, config, policy_id)
            if kept["state"]:
                birth = roster.policies.birth(policy_id)
                member.state = roster.policies.folder / f"{birth}-state-{kept['state']}.safetensors"
                shutil.copyfile(checkpoint.beside(kept["state"]), member.state)
        else:
            _restore_learner(roster, checkpoint, policy_id)

    mapping, trainable = _mapping_now(checkpoint, config), list(saved["trainable"])
    for policy_id in config.policies:
        if policy_id not in saved["config"]["policies"] and policy_id not in roster.members:
            roster.declare(
                policy_id, roles(mapping, roster.behaviors, [*roster.members, policy_id])
            )
            trainable += [policy_id] * roster.members[policy_id].is_own
    if config.trainable is not None and list(config.trainable) != saved["config"]["trainable"]:
        trainable = list(config.trainable)
    roster.arrange(mapping, trainable)


def load_policies(checkpoint: Checkpoint, config: Config) -> PolicyMap:
    """Return all of a run's policies, with its mapping and its trainable set, to play with.

    Args:
        checkpoint: One of the run's checkpoints.
        config: Its config, with any code that a checkpoint cannot hold given again.
    """
    saved = checkpoint.description
    policies = PolicyMap({}, _mapping_now(checkpoint, config), capacity=config.max_loaded_policies)
    policies.trainable = saved["trainable"]
    for policy_id, described in saved["policies"].items():
        if "file" in described:
            _list_file(policies, checkpoint, config, policy_id)
        else:
            settings = _settings_now(checkpoint, config, policy_id)
            own = config_of(config, policy_id, settings)
            policy = rebuilt(described, own, settings, is_own=saved["members"][policy_id]["is_own"])
            policy.set_weights(checkpoint.policy(policy_id)[1])
            policies.add(policy_id, policy)
    return policies


def _restore_learner(roster: Roster, checkpoint: Checkpoint, policy_id: str) -> None:
    member, described = roster.members[policy_id], checkpoint.description["policies"][policy_id]
    config = member.config
    with roster.seeded(policy_id):
        policy: Any = None
        if not member.is_own or member.behavior not in roster.behaviors:
            policy = rebuilt(described, config, member.settings, is_own=member.is_own)
        if member.is_own:
            # The env's own spaces, so that a different env is noticed, unless it has yet to say.
            spaces = roster.behaviors.get(member.behavior) or Behavior(
                policy.observation_space, policy.action_space
            )
            policy = config.make_policy(spaces, roster.device)
        else:
            policy = policy.copy(roster.device)
    roster.policies.add(policy_id, policy)
    # The algorithm first, as building one may change the policy's statistics.
    algorithm = roster.algorithm(policy_id)
    _weights.restore_policy(policy, checkpoint, policy_id)
    _weights.restore_own_state(algorithm, checkpoint.tensors_under(f"{policy_id}/"))


def _list_file(policies: PolicyMap, checkpoint: Checkpoint, config: Config, policy_id: str) -> None:
    file = checkpoint.beside(checkpoint.description["policies"][policy_id]["file"])
    settings = _settings_now(checkpoint, config, policy_id)
    described, _ = Checkpoint.read(file).policy()
    is_own = checkpoint.description["members"][policy_id]["is_own"]
    make = partial(
        rebuilt, described, config_of(config, policy_id, settings), settings, is_own=is_own
    )
    policies.add_file(policy_id, make, file)


def _settings_now(checkpoint: Checkpoint, config: Config, policy_id: str) -> dict[str, Any]:
    saved = checkpoint.description
    kept, given = saved["members"][policy_id], config.policies.get(policy_id, {})
    if kept["is_declared"] and policy_id not in config.policies and config.behaviors:
        place = {key: one for key, one in kept["settings"].items() if key == "behavior"}
        return config.settings_of(policy_id) | place
    is_given_anew = plain_settings(given) != saved["config"]["policies"].get(policy_id)
    return merge_settings(kept["settings"], given if kept["is_declared"] or is_given_anew else {})


def _mapping_now(checkpoint: Checkpoint, config: Config) -> AgentMapping:
    """Return the mapping that the run had come to, unless the config's is new or is that one."""
    saved, given = checkpoint.description, config.mapping
    is_new = config.to_plain()["mapping"] != saved["config"]["mapping"]
    return (
        given
        if is_new or save_mapping(given) == saved["mapping"]
        else read_mapping(saved["mapping"])
    )
