"""The low-level API, over gRPC, against the stand-in."""

import _thread
import gc
import sys
import threading
import time
from uuid import UUID

import numpy as np
import psutil
import pytest

from rollick.envs import unity
from rollick.envs.unity import ActionTuple, UnityEnvironment, _direct
from rollick.envs.unity.demos import DemoReader
from rollick.envs.unity.player import pictures, record

RANDOM = "Random?team=0"


@pytest.fixture(params=["direct", "threaded"])
def either_server(request, monkeypatch):
    assert _direct._direct_works(), "grpcio's private layer has changed, which costs speed."
    monkeypatch.setattr(_direct, "_direct_works", lambda: request.param == "direct")


def test_each_action_reaches_its_agent_whoever_asks_ends_or_dies(editor, either_server):
    game = dict(continuous=2, branches=[3, 200], teams=2, ends=0.2, dies=0.3, asks=0.7)
    env, owed, restarts = editor(game), {}, 0
    assert not env.behavior_specs
    env.step()
    for _ in range(60):
        for name, spec in env.behavior_specs.items():
            decisions, endings = env.get_steps(name)
            restarts += len(set(decisions) & set(endings))
            for step in (*endings.values(), *decisions.values()):
                assert step.reward == pytest.approx(owed.pop(step.agent_id, 0), abs=1e-4)
            actions = spec.action_spec.random_action(len(decisions))
            env.set_actions(name, actions)
            sums = actions.continuous.sum(axis=1) + actions.discrete.sum(axis=1)
            owed |= zip(decisions, sums, strict=True)
        env.step()
    assert restarts
    assert max(owed) > 12


def test_one_agents_action_lasts_one_step_and_the_rest_are_zeros(editor):
    env = editor(dict(areas=3, ends=0))
    env.reset()
    env.set_action_for_agent(RANDOM, 1, ActionTuple([[1, 2]]))
    for expected in ([0, 3, 0], [0, 0, 0]):
        env.step()
        assert env.get_steps(RANDOM)[0].reward.tolist() == expected


def test_wrong_calls_are_explained(editor):
    env = editor("random")
    with pytest.raises(unity.UnityActionException, match="Reset first"):
        env.get_steps(RANDOM)
    env.reset()
    with pytest.raises(unity.UnityActionException, match=r"Did you mean 'Random\?team=0'"):
        env.get_steps("Random")
    with pytest.raises(unity.UnityActionException, match=r"\(12, 2\).*\(1, 2\)"):
        env.set_actions(RANDOM, ActionTuple([[0, 0]]))
    with pytest.raises(unity.UnityActionException, match="NaN"):
        env.set_action_for_agent(RANDOM, 0, ActionTuple([[0, np.nan]]))
    with pytest.raises(IndexError, match="Agent 99"):
        env.set_action_for_agent(RANDOM, 99, ActionTuple([[0, 0]]))
    with pytest.raises(KeyError, match="99"):
        env.get_steps(RANDOM)[0][99]
    env.close()
    for call in (env.close, env.step):
        with pytest.raises(unity.UnityEnvironmentException, match="closed"):
            call()


def test_a_late_behaviour_appears_and_an_idle_one_is_empty(editor):
    env = editor(dict(period=2, ends=0), dict(game="grid", appears_at=3))
    specs = env.behavior_specs
    env.reset()
    assert list(specs) == [RANDOM]
    env.step(), env.step()
    assert list(specs) == [RANDOM, "GridWorld?team=0"]
    assert [one.obs[0].shape for one in env.get_steps(RANDOM)] == [(0, 8), (0, 8)]
    decisions, _ = env.get_steps("GridWorld?team=0")
    # The agent is the blue square, and action 1 is up.
    is_at_top = decisions.obs[0][:, 2, 0].any(axis=1)
    assert decisions.action_mask[0][:, 1].tolist() == is_at_top.tolist()


@pytest.mark.parametrize("package", ["1.0.8", "2.0.1", "3.0.0", "4.1.0"])
def test_pixels_and_actions_survive_every_package(editor, package):
    shapes = [(3, 6, 7), (1, 6, 7), (4, 6, 7)]
    sensors = [{"shape": shape, "png": png} for shape in shapes for png in (True, False)]
    game = dict(sensors=sensors, branches=[5], areas=2, ends=0)
    env = editor(game, settings={"package_version": package})
    env.reset()
    env.set_actions(RANDOM, ActionTuple(discrete=[[4], [2]]))
    env.step()
    decisions, _ = env.get_steps(RANDOM)
    assert decisions.reward.tolist() == [4, 2]
    for sensor, images in zip(sensors, decisions.obs, strict=True):
        assert np.rint(images[1] * 255).tolist() in pictures(sensor["shape"]).tolist()


def test_a_message_may_be_far_above_4_mib(editor, either_server):
    env = editor(dict(sensors=[[250_000]], ends=0))
    env.reset()
    assert env.get_steps(RANDOM)[0].obs[0].nbytes == 12_000_000


def test_side_channels_go_both_ways(editor):
    class Own(unity.SideChannel):
        def on_message_received(self, msg):
            self.heard = msg.read_string()

    own, raw = Own(UUID(int=1)), unity.RawBytesChannel(UUID(int=2))
    properties, stats = unity.FloatPropertiesChannel(), unity.StatsSideChannel()
    parameters = unity.EnvironmentParametersChannel()
    analytics = unity.DefaultTrainingAnalyticsSideChannel()
    assert analytics.channel_id == analytics.CHANNEL_ID
    analytics.environment_initialized()
    parameters.set_float_parameter("radius", 0.25)
    parameters.set_multirangeuniform_sampler_parameters("distance", [(1, 2), (8, 9)], seed=0)
    echoes = [str(one.channel_id) for one in (own, raw, properties)]
    channels = [own, raw, properties, stats, parameters, analytics]
    env = editor("reach", settings={"echo_channels": echoes}, side_channels=channels, num_areas=5)
    message = unity.OutgoingMessage()
    message.write_string("hello")
    own.queue_message_to_send(message)
    raw.send_raw_data(b"\0\1")
    properties.set_property("speed", 0.1)
    env.reset()
    assert (own.heard, raw.get_and_clear_received_messages()) == ("hello", [b"\0\1"])
    assert properties.get_property_dict_copy() == {"speed": float(np.float32(0.1))}
    _, _, distances, radii = env.get_steps("Reach?team=0")[0].obs[0].T
    assert (set(distances // 1), radii.tolist()) == ({1, 8}, [0.25] * 40)
    average = unity.StatsAggregationMethod.AVERAGE
    assert stats.get_and_reset_stats()["Reach/Distance"] == [(one, average) for one in distances]
    assert not stats.get_and_reset_stats()


def test_a_nan_is_reported_with_its_behaviour_and_agent(editor):
    env = editor(dict(ends=0), settings={"fault": "nan", "fault_after": 1})
    env.reset()
    with pytest.raises(RuntimeError, match=r"Agent 11 of Random\?team=0 sent a reward with NaN"):
        env.step()


@pytest.mark.parametrize(
    ("settings", "error", "cause"),
    [
        ({"fault": "quit"}, unity.UnityCommunicatorStoppedException, "left Play mode"),
        ({"fault": "vanish"}, unity.UnityCrashException, "dropped the connection"),
        ({"fault": "garbage"}, unity.UnityCommunicationException, "malformed"),
        ({"protocol_version": "2.0.0"}, unity.UnityVersionException, "Upgrade Rollick"),
    ],
)
def test_each_way_to_lose_the_editor_has_its_error(editor, either_server, settings, error, cause):
    with pytest.raises(error, match=cause):
        editor("ball", settings=settings, timeout_wait=3600).reset()


def test_after_ctrl_c_in_a_step_the_next_call_starts_afresh(editor, either_server):
    env = editor(dict(ends=0), settings={"fault": "slow", "fault_after": 1})
    env.reset()
    env.set_actions(RANDOM, ActionTuple(np.ones((12, 2))))
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        threading.Timer(0.05, _thread.interrupt_main).start()
        env.step()
        time.sleep(30)
    env.step()
    assert env.get_steps(RANDOM)[0].reward.tolist() == [0] * 12


def test_it_listens_on_loopback_alone_unless_told_otherwise(editor):
    def hosts(env):
        found = psutil.Process().net_connections("tcp")
        listening = (one.laddr for one in found if one.status == psutil.CONN_LISTEN)
        return {one.ip.removeprefix("::ffff:") for one in listening if one.port == env.port}

    has_ipv6 = any(one.address == "::1" for nic in psutil.net_if_addrs().values() for one in nic)
    assert hosts(editor("ball")) == {"127.0.0.1", *["::1"] * has_ipv6}
    assert hosts(editor("ball", host="127.0.0.1")) == {"127.0.0.1"}


def test_a_busy_port_is_refused_and_is_free_after_a_timeout(editor, either_server, free_port):
    with pytest.raises(unity.UnityWorkerInUseException, match=r"in use.*base_port"):
        UnityEnvironment(base_port=editor("ball").port)
    for _ in range(2):
        with pytest.raises(unity.UnityTimeOutException, match="press Play only after"):
            UnityEnvironment(base_port=free_port, timeout_wait=0.05)


def test_nothing_piles_up_from_one_exchange_to_the_next(editor):
    env = editor(dict(ends=0.3, dies=1, areas=4))

    def blocks_after(steps):
        for _ in range(steps):
            env.step()
        gc.collect()
        return sys.getallocatedblocks()

    assert -blocks_after(200) + blocks_after(800) < 400


@pytest.mark.parametrize(
    ("game", "least"),
    [("ball", 19.9), ("grid", 0.9), ("corridor", 0.95), ("reach", 0.9), ("dungeon", 0.8)],
)
def test_each_games_expert_records_good_episodes(tmp_path, game, least):
    record(tmp_path / "a.demo", game, 402)
    with DemoReader(tmp_path / "a.demo") as demo:
        ((records, actions),) = demo.batches()
    assert demo.steps == 402
    assert (records.rewards + records.group_rewards).sum() / records.done.sum() > least * (
        0.5 if game == "dungeon" else 1  # An agent that dies is not paid.
    )
    starts = np.flatnonzero(records.done[:-1]) + 1
    assert not np.hstack([actions.continuous, actions.discrete])[[0, *starts]].any()
    assert len(demo.pack(records)) == 402
