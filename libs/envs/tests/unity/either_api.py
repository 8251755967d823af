"""A user's script, for `mlagents_envs` on Python 3.10 or for Rollick: only the imports differ.

Arguments: the package, a function of this file, a file for its pickled result, and its arguments.
"""

import pickle
import sys
from pathlib import Path
from uuid import UUID

import numpy as np

if sys.argv[1] == "mlagents_envs":
    from mlagents_envs.base_env import ActionTuple
    from mlagents_envs.environment import UnityEnvironment
    from mlagents_envs.side_channel.engine_configuration_channel import (
        EngineConfig,
        EngineConfigurationChannel,
    )
    from mlagents_envs.side_channel.environment_parameters_channel import (
        EnvironmentParametersChannel,
    )
    from mlagents_envs.side_channel.float_properties_channel import FloatPropertiesChannel
    from mlagents_envs.side_channel.raw_bytes_channel import RawBytesChannel
    from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel
else:
    from rollick.envs.unity import (
        ActionTuple,
        EngineConfig,
        EngineConfigurationChannel,
        EnvironmentParametersChannel,
        FloatPropertiesChannel,
        RawBytesChannel,
        StatsSideChannel,
        UnityEnvironment,
    )


def plain(spec):
    sensors = [
        (one.shape, [*map(int, one.dimension_property)], one.observation_type.value, one.name)
        for one in spec.observation_specs
    ]
    return sensors, tuple(spec.action_spec)


def play(build, steps):
    """Return all that the API shows of a game, played at random, and the player's log."""
    engine, parameters = EngineConfigurationChannel(), EnvironmentParametersChannel()
    properties, raw, stats = (
        FloatPropertiesChannel(),
        RawBytesChannel(UUID(int=7)),
        StatsSideChannel(),
    )
    engine.set_configuration(EngineConfig.default_config())
    parameters.set_float_parameter("mass", 2)
    parameters.set_uniform_sampler_parameters("radius", 1, 2, seed=1)
    parameters.set_gaussian_sampler_parameters("gravity", 9, 1, seed=2)
    parameters.set_multirangeuniform_sampler_parameters("distance", [(0, 1), (3, 5)], seed=3)
    channels, logs = [engine, parameters, properties, raw, stats], Path(sys.argv[3]).parent
    env = UnityEnvironment(
        build, 2, seed=5, side_channels=channels, log_folder=str(logs), num_areas=2
    )
    np.random.seed(0)  # noqa: NPY002
    seen = []
    for step in range(int(steps)):
        properties.set_property("step", step / 3)
        raw.send_raw_data(bytearray([step]))
        env.reset() if step % 40 == 0 else env.step()
        heard = {
            key: [(v, how.value) for v, how in values]
            for key, values in stats.get_and_reset_stats().items()
        }
        seen.append(
            [heard, properties.get_property_dict_copy(), raw.get_and_clear_received_messages()]
        )
        for name, spec in sorted(env.behavior_specs.items()):
            decisions, endings = env.get_steps(name)
            for steps_, own in ((decisions, "action_mask"), (endings, "interrupted")):
                fields = "obs", "reward", "agent_id", "group_reward", own
                seen.append(
                    {"name": name, "spec": plain(spec), "group_id": [*map(int, steps_.group_id)]}
                )
                seen[-1].update({field: getattr(steps_, field) for field in fields})
            env.set_actions(name, spec.action_spec.random_action(len(decisions)))
            for agent in list(decisions)[:1]:
                action = spec.action_spec.random_action(1)
                env.set_action_for_agent(
                    name, agent, ActionTuple(action.continuous, action.discrete)
                )
    env.close()
    # What follows the last setting depends on how quickly each hangs up.
    return seen, (logs / "Player-2.log").read_text().splitlines()[:7]


def demo(path):
    """Return each record of a file as mlagents decodes it."""
    from mlagents.trainers.demo_loader import load_demonstration
    from mlagents_envs.rpc_utils import process_pixels, steps_from_proto

    spec, pairs, _ = load_demonstration(path)
    rows = []
    for pair in pairs:
        info, action = pair.agent_info, pair.action_info
        if spec.observation_specs[0].shape[1:] == (84, 3):
            # It takes every image to be channels first, so only its PNG decoder can read these.
            obs = [process_pixels(info.observations[0].compressed_data, 3), np.zeros(0, "f")]
        else:
            obs = [one[0] for one in steps_from_proto([info], spec)[info.done].obs]
        taken = [*action.continuous_actions, *action.discrete_actions]
        rows.append((obs, info.reward, info.done, taken or [*action.vector_actions_deprecated]))
    return tuple(spec.action_spec), rows


def descriptors():
    """Return the serialised descriptor of each of its .proto files."""
    from importlib import import_module

    import mlagents_envs.communicator_objects as package

    names = (one.stem for one in Path(package.__file__).parent.glob("*_pb2.py"))
    return [import_module(f"{package.__name__}.{name}").DESCRIPTOR.serialized_pb for name in names]


Path(sys.argv[3]).write_bytes(pickle.dumps(globals()[sys.argv[2]](*sys.argv[4:])))
