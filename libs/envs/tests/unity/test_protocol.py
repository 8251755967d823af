"""The protocol, on messages that are written out here and owe nothing to the stand-in."""

import io
import struct
from uuid import UUID

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from rollick.envs import unity
from rollick.envs.unity import ActionTuple, _png
from rollick.envs.unity._messages import UnityMessage
from rollick.envs.unity._session import Session

NAME = "A?team=0"
TWO_FLOATS = {"num_continuous_actions": 2}
PIXELS = np.random.default_rng(0).integers(256, size=(6, 4, 5), dtype=np.uint8)


def message(**output):
    return UnityMessage(header={"status": 200}, unity_output=output).SerializeToString()


def greeted(package="3.0.0", protocol="1.5.0", **options):
    session = Session(**options)
    versions = {"communication_version": protocol, "package_version": package}
    session.receive(message(rl_initialization_output=versions))
    session.receive(message())
    return session


def send(session, *infos, spec=TWO_FLOATS, **brain):
    output = {"rl_output": {"agentInfos": {NAME: {"value": infos}}}}
    if NAME not in session.decoders:
        declared = {"brain_name": NAME, "action_spec": spec, **brain}
        output["rl_initialization_output"] = {"brain_parameters": [declared]}
    return session.receive(message(**output))[NAME]


def floats(values, shape=None, **fields):
    data = np.ravel(values).tolist()
    return {"shape": shape or np.shape(values), "float_data": {"data": data}, **fields}


def png(channels, shape, **fields):
    files = io.BytesIO()
    for first in range(0, len(channels), 3):
        Image.fromarray(channels[first : first + 3].transpose(1, 2, 0)).save(files, "PNG")
    return {"shape": shape, "compression_type": 1, "compressed_data": files.getvalue(), **fields}


def agent(*observations, **fields):
    return {"observations": observations or [floats([0.0])], **fields}


def rl_input(response):
    return UnityMessage.FromString(response).unity_input.rl_input


@pytest.fixture(params=["libspng", "Pillow"])
def either_decoder(request, monkeypatch):
    if request.param == "Pillow":
        monkeypatch.setattr(_png, "_load_fast", None)


def test_the_welcome_has_all_that_unity_needs():
    response = UnityMessage.FromString(greeted(seed=7, num_areas=3).welcome())
    welcome = response.unity_input.rl_initialization_input
    assert (response.header.status, welcome.communication_version) == (200, "1.5.0")
    assert (welcome.seed, welcome.num_areas, len(welcome.capabilities.ListFields())) == (7, 3, 7)


@pytest.mark.parametrize(("package", "claimed"), [("1.0.8", "0.20.0"), ("2.0.1", "1.1.0")])
def test_each_package_is_told_of_a_trainer_that_it_accepts(package, claimed):
    response = UnityMessage.FromString(greeted(package).welcome())
    assert response.unity_input.rl_initialization_input.package_version == claimed


def test_an_empty_step_still_has_its_rl_input():
    assert UnityMessage.FromString(greeted().step({})).unity_input.HasField("rl_input")


@pytest.mark.parametrize(("protocol", "remedy"), [("0.15.0", "Rebuild"), ("2.0.0", "Upgrade")])
def test_another_major_version_is_refused(protocol, remedy):
    with pytest.raises(unity.UnityVersionException, match=f"{protocol}.*{remedy}"):
        greeted(protocol=protocol)
    greeted(protocol="1.99.3")


@given(st.data())
def test_fields_that_are_left_out_keep_their_rows(data):
    sparse = st.sampled_from([0, 0, 1, 300])
    row = st.fixed_dictionaries(
        dict.fromkeys(["reward", "id", "group_id", "group_reward"], sparse)
        | dict.fromkeys(["done", "max_step_reached"], st.booleans())
        | {"action_mask": st.sampled_from([[], [True], [True, False, False], [False] * 3])}
    )
    rows = data.draw(st.lists(row, min_size=1, max_size=6))
    infos = [
        agent(floats([n, 0]), floats([]), floats([[-n]] * 3), **one) for n, one in enumerate(rows)
    ]
    spec = {"num_discrete_actions": 2, "discrete_branch_sizes": [2, 1]}
    found = send(greeted(), *infos, spec=spec)
    columns = found.rewards, found.agent_ids, found.group_ids, found.group_rewards
    keys = "reward", "id", "group_id", "group_reward", "done", "max_step_reached"
    for key, column in zip(keys, (*columns, found.done, found.max_step), strict=True):
        assert column.tolist() == [one[key] for one in rows]
    assert found.obs[0].tolist() == [[n, 0] for n in range(len(rows))]
    assert found.obs[1].shape == (len(rows), 0)
    assert found.obs[2].tolist() == [[[-n]] * 3 for n in range(len(rows))]
    allowed = np.ones((len(rows), 3), bool) if found.masks is None else found.masks
    assert allowed.tolist() == [[one["action_mask"] != [True, False, False], 1, 1] for one in rows]


@given(st.integers(0, 40), st.integers(0, 3), st.data())
def test_actions_arrive_as_they_were_given(size, branches, data):
    continuous = data.draw(arrays(np.float32, (3, size), elements=st.floats(-9, 9, width=32)))
    choices = st.sampled_from([0, 1, 127, 128, 70_000, 2**31 - 1, -1])
    discrete = data.draw(arrays(np.int32, (3, branches), elements=choices))
    session = greeted()
    send(session, agent(), agent(done=True), agent(), agent())
    sent = rl_input(session.step({NAME: ActionTuple(np.asfortranarray(continuous), discrete)}))
    rows = sent.agent_actions[NAME].value
    assert [one.continuous_actions[:] for one in rows] == continuous.tolist()
    assert [one.discrete_actions[:] for one in rows] == discrete.tolist()


def test_only_agents_that_wait_get_actions_and_they_are_zeros_if_unset():
    session = greeted()
    send(session, agent(done=True), agent(id=1))
    (action,) = rl_input(session.step({})).agent_actions[NAME].value
    assert action.continuous_actions == [0, 0]
    send(session, agent(done=True))
    assert not rl_input(session.step({})).agent_actions


@pytest.mark.parametrize(
    ("kind", "sizes", "spec", "action"),
    [
        (1, [2], (2, ()), ActionTuple([[0.5, 2]])),
        (0, [3, 4], (0, (3, 4)), ActionTuple(discrete=[[1, 2]])),
    ],
)
def test_old_builds_use_the_deprecated_fields(kind, sizes, spec, action):
    session = greeted("1.0.8", "1.0.0")
    old = {"vector_action_space_type_deprecated": kind, "vector_action_size_deprecated": sizes}
    send(session, agent(), spec={}, **old)
    assert session.decoders[NAME].spec.action_spec == spec
    (sent,) = rl_input(session.step({NAME: action})).agent_actions[NAME].value
    assert sent.vector_actions_deprecated == [*action.continuous[0], *action.discrete[0]]


HWC = PIXELS[:3].transpose(1, 2, 0)


@pytest.mark.parametrize(
    ("package", "stored", "shape", "properties", "override"),
    [
        ("1.0.8", HWC, (4, 5, 3), [], None),
        ("1.9.1", HWC, (4, 5, 3), [2, 2, 1], None),
        ("2.3.0-exp.3", HWC, (4, 5, 3), [2, 2, 1], None),
        ("3.0.0-exp.1", HWC, (3, 4, 5), [1, 2, 2], None),
        ("3.0.0", HWC, (3, 4, 5), [0, 0, 0], None),
        ("4.0.0", HWC, (3, 4, 5), [1, 2, 2], None),
        ("4.0.1", PIXELS[:3], (3, 4, 5), [1, 2, 2], None),
        ("4.1.0", PIXELS[:3], (3, 4, 5), [1, 2, 2], None),
        ("4.0.0", PIXELS[:3], (3, 4, 5), [1, 2, 2], "CHW"),
    ],
)
def test_images_are_channels_first_from_every_package(package, stored, shape, properties, override):
    session = greeted(package, pixel_order=override)
    raw = floats(stored, shape, dimension_properties=properties)
    found = send(session, agent(raw, png(PIXELS[:3], shape, dimension_properties=properties)))
    np.testing.assert_array_equal(found.obs[0][0], PIXELS[:3])
    np.testing.assert_array_equal(found.obs[1][0], PIXELS[:3] / np.float32(255))
    spec = session.decoders[NAME].spec.observation_specs[0]
    assert spec[:2] == ((3, 4, 5), (1, 2, 2) if any(properties) else (0, 0, 0))


@pytest.mark.parametrize(
    ("files", "mapping", "expected"),
    [
        (1, [], [PIXELS[:3].mean(axis=0)]),
        (2, [], PIXELS[:4]),
        (2, [0, 0, 0, 1, 1, 1], [PIXELS[:3].mean(axis=0), PIXELS[3:].mean(axis=0)]),
        (2, [0, 1, 2, 3, -1, -1], PIXELS[:4]),
        (2, [1, -1, -1, 0, -1, -1], PIXELS[[3, 0]]),
    ],
)
def test_png_channels_follow_their_mapping(either_decoder, files, mapping, expected):
    sent = agent(png(PIXELS[: 3 * files], np.shape(expected), compressed_channel_mapping=mapping))
    np.testing.assert_allclose(send(greeted(), sent).obs[0][0] * 255, expected, rtol=1e-6)
    as_bytes = send(greeted(as_bytes=True), sent).obs[0][0]
    assert as_bytes.dtype == np.uint8
    np.testing.assert_array_equal(as_bytes, np.rint(expected))


def test_agents_of_one_behaviour_may_differ_in_compression():
    infos = agent(png(PIXELS[:3], (3, 4, 5))), agent(floats(HWC / 255, (3, 4, 5)))
    np.testing.assert_array_equal(send(greeted(as_bytes=True), *infos).obs[0], [PIXELS[:3]] * 2)


GOOD_PNG = png(PIXELS[:3], (3, 4, 5))
DATA = GOOD_PNG["compressed_data"]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (agent(GOOD_PNG, floats([1, np.nan])), r"sensor 1\) with NaN at \[1\]"),
        (agent(GOOD_PNG, floats([1, 2]), reward=np.inf), "a reward with infinity"),
        (agent(GOOD_PNG, floats([1, 2]), group_reward=np.nan), "a group reward with NaN"),
        (agent(GOOD_PNG, floats([1, 2, 3])), r"its shape is \(3,\)"),
        (agent(GOOD_PNG, floats([1], (2,))), "holds 1 values"),
        (agent(GOOD_PNG), "1 sensors, not 2"),
        (agent(GOOD_PNG | {"compressed_data": DATA[:-30]}, floats([1, 2])), "cut off"),
        (agent(GOOD_PNG | {"compressed_data": b"JFIF"}, floats([1, 2])), "not a PNG"),
        (agent(png(PIXELS[:3, :2], (3, 4, 5)), floats([1, 2])), "2 high and 5 wide"),
        (
            agent(GOOD_PNG | {"compressed_data": DATA[:41] + bytes(9) + DATA[50:]}, floats([1, 2])),
            "damaged",
        ),
    ],
)
def test_a_bad_record_names_its_behaviour_and_agent(either_decoder, bad, cause):
    with pytest.raises(unity.UnityObservationException, match=rf"Agent 41 of A\?team=0 .*{cause}"):
        send(greeted(), agent(GOOD_PNG, floats([1, 2])), bad | {"id": 41})


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (b"\xff\xff\xff", "no Unity message"),
        (b"", "status is 0"),
        (message(rl_output={"agentInfos": {"B": {"value": [agent()]}}}), "never declared"),
        (message(rl_output={"side_channel": bytes(16) + struct.pack("<i", 9)}), "cut off"),
        (message(rl_output={"side_channel": bytes(16) + struct.pack("<i", -20)}), "cut off"),
    ],
)
def test_a_malformed_message_says_how(request_, cause):
    with pytest.raises(unity.UnityCommunicationException, match=cause):
        greeted().receive(request_)


def test_no_damage_to_a_message_gives_an_error_that_is_not_ours():
    brain = {"brain_name": NAME, "action_spec": {"num_discrete_actions": 1}}
    brain["action_spec"]["discrete_branch_sizes"] = [2]
    info = agent(GOOD_PNG, floats([1, 2], dimension_properties=[1]), action_mask=[True, False])
    whole = message(
        rl_output={"agentInfos": {NAME: {"value": [info]}}},
        rl_initialization_output={"brain_parameters": [brain]},
    )
    refused = 0
    for at in range(len(whole)):
        for flip in (0x01, 0x08, 0x84):
            try:
                greeted().receive(whole[:at] + bytes([whole[at] ^ flip]) + whole[at + 1 :])
            except unity.UnityException:
                refused += 1
    assert refused > len(whole)


def test_side_channel_bytes_are_those_that_unity_reads():
    engine, parameters = unity.EngineConfigurationChannel(), unity.EnvironmentParametersChannel()
    engine.set_configuration_parameters(width=3, height=4, time_scale=2)
    parameters.set_multirangeuniform_sampler_parameters("g", [(1, 2)], seed=5)
    session = greeted(channels=[engine, parameters])
    engine_id = bytes.fromhex("2c3451e9 7e4f ea11 b238784f4387d1f7")
    parameters_id = bytes.fromhex("1e894c53 0f81 ea11 a9d0822485860400")
    assert rl_input(session.reset()).side_channel == (
        (engine_id + struct.pack("<4i", 12, 0, 3, 4))
        + (engine_id + struct.pack("<2if", 8, 2, 2))
        + (parameters_id + struct.pack("<2ic4i2f", 29, 1, b"g", 1, 5, 2, 2, 1, 2))
    )
    assert not rl_input(session.reset()).side_channel


def test_a_message_reads_back_and_then_gives_defaults():
    out = unity.OutgoingMessage()
    out.write_bool(True), out.write_int32(-3), out.write_string("hi"), out.write_float32_list([0.5])
    read = unity.IncomingMessage(bytes(out.buffer))
    found = read.read_bool(), read.read_int32(), read.read_string(), read.read_float32_list()
    assert found == (True, -3, "hi", [0.5])
    assert (read.read_int32(7), read.read_string("x"), read.read_float32_list()) == (7, "x", [])
    with pytest.raises(unity.UnitySideChannelException, match="ASCII"):
        out.write_string("é")


def test_an_unknown_channel_is_logged_once_and_two_with_one_id_are_refused(caplog):
    session, frame = greeted(), bytes(20)
    session.receive(message(rl_output={"side_channel": frame * 3}))
    assert caplog.text.count("unknown side channel") == 1
    with pytest.raises(unity.UnityEnvironmentException, match="Two side channels"):
        Session(channels=[unity.RawBytesChannel(UUID(int=1)) for _ in range(2)])
