"""The stand-in's gRPC client: the handshake, the loop, and failures on request."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal
from uuid import UUID

from rollick.envs._imports import import_extra
from rollick.envs.unity._encoding import protocol_of
from rollick.envs.unity._messages import (
    CLOSING,
    METHOD,
    OK,
    QUIT,
    SERVICE,
    Capabilities,
    Envelope,
)
from rollick.envs.unity._sensors import version_of
from rollick.envs.unity.player._academy import Academy, GameSource, new_scene
from rollick.envs.unity.player._channels import Channels
from rollick.envs.unity.player._communicator import Communicator


@dataclass(frozen=True)
class Settings:
    """Which Unity the stand-in plays, and how it misbehaves.

    Attributes:
        package_version: Decides the protocol, the image layout and the deprecated fields.
        protocol_version: What it claims to speak, instead of what that package does.
        echo_channels: The ids of side channels whose messages it sends back.
        fault: ``crash`` ends its process, ``hang`` stalls it, ``quit`` says goodbye, ``vanish``
            hangs up without a word, ``garbage`` sends bytes that are no message, ``nan`` spoils a
            reward, and ``slow`` takes a fifth of a second over every step.
        fault_after: The exchanges that go well first.
        fault_seed: Limits the fault to the player that is given this seed.
    """

    package_version: str = "3.0.0"
    protocol_version: str | None = None
    echo_channels: Sequence[str] = ()
    fault: Literal["crash", "hang", "quit", "vanish", "garbage", "nan", "slow"] | None = None
    fault_after: int = 0
    fault_seed: int | None = None


def connect(
    games: Sequence[GameSource], port: int, settings: Settings, log: Callable[[str], None]
) -> bool:
    """Play until either side ends it. Return false if the one try at a handshake fails."""
    grpc = import_extra("grpc", "unity")
    options = [("grpc.enable_retries", 0), ("grpc.enable_http_proxy", 0)]
    # A pool of its own, so that no connection outlives this player.
    options.append(("grpc.use_local_subchannel_pool", 1))
    with grpc.insecure_channel(f"localhost:{port}", options) as channel:
        call = channel.unary_unary(f"/{SERVICE}/{METHOD}")

        def exchange(request: bytes) -> Any:
            try:
                response = Envelope.FromString(call(request))
            except grpc.RpcError as error:
                log(f"GRPC exception: {error.code().name}. Disconnecting from the trainer.")
                return None
            is_over = response.header.status != OK or response.unity_input.rl_input.command == QUIT
            return None if is_over else response.unity_input

        first = exchange(_greeting(settings))
        second = first and exchange(Envelope(header={"status": OK}).SerializeToString())
        if not second or not second.HasField("rl_input"):
            return False
        welcome = first.rl_initialization_input
        if not welcome.HasField("capabilities") or not welcome.communication_version:
            return False
        own, trainer = version_of(settings.package_version), version_of(welcome.package_version)
        if (1, 0, 8) <= own < (1, 1) and trainer >= (0, 26):
            log(f"This package refuses a trainer of version {welcome.package_version}.")
            return False
        log(f"Connected to a trainer, with seed {welcome.seed} and {welcome.num_areas} areas.")
        scene = new_scene(welcome.seed, welcome.num_areas)
        channels = Channels(scene, list(map(UUID, settings.echo_channels)), log)
        channels.process_side_channel_message(second.rl_input.side_channel)
        academy = Academy(games, scene)
        communicator = Communicator(academy, channels, settings.package_version)
        fault = settings.fault if settings.fault_seed in (None, welcome.seed) else None
        remaining = settings.fault_after
        while True:
            if fault and (remaining := remaining - 1) < 0 and _fail(fault, academy, exchange, log):
                return True
            if (response := exchange(communicator.request())) is None:
                return True
            communicator.apply(response)


def _greeting(settings: Settings) -> bytes:
    protocol = protocol_of(settings.package_version)
    known = Capabilities.DESCRIPTOR.fields[: 1 if protocol == "1.0.0" else None]
    greeting = {
        "name": "AcademySingleton",
        "communication_version": settings.protocol_version or protocol,
        "package_version": settings.package_version,
        "capabilities": {field.name: True for field in known},
    }
    message = Envelope(header={"status": OK}, unity_output={"rl_initialization_output": greeting})
    return message.SerializeToString()  # type: ignore[no-any-return]


def _fail(
    fault: str, academy: Academy, exchange: Callable[[bytes], Any], log: Callable[[str], None]
) -> bool:
    """Misbehave, and tell whether that ends the game."""
    match fault:
        case "slow":
            time.sleep(0.2)
            return False
        case "nan":
            academy.games[0].rewards[-1] = float("nan")
            return False
        case "crash":
            log("NullReferenceException: the stand-in was asked to crash.")
            os._exit(3)
        case "hang":
            log("The stand-in was asked to hang.")
            threading.Event().wait()
        case "quit":
            exchange(Envelope(header={"status": CLOSING}).SerializeToString())
        case "garbage":
            exchange(b"\xff" * 9)
    return True
