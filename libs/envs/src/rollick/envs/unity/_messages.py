"""Unity's protobuf messages, built from the compiled files in ``_protos``."""

from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

SERVICE, METHOD = "communicator_objects.UnityToExternalProto", "Exchange"
API_VERSION = "1.5.0"
# The release of mlagents_envs whose part we play, and the last that packages 1.0.x support.
PACKAGE_VERSION, OLD_PACKAGE_VERSION = "1.1.0", "0.20.0"
OK, CLOSING = 200, 400
STEP, RESET, QUIT = range(3)
PNG = 1
CONTINUOUS = 1

# Generated code would tie us to protobuf's version, and would clash with mlagents_envs' names.
POOL = descriptor_pool.DescriptorPool()
_COMPILED = Path(__file__).with_name("_protos") / "compiled.binpb"
for _file in descriptor_pb2.FileDescriptorSet.FromString(_COMPILED.read_bytes()).file:
    POOL.AddSerializedFile(_file.SerializeToString())


def _message(name: str, package: str = "communicator_objects") -> Any:
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(f"{package}.{name}"))


UnityMessage = _message("UnityMessageProto")
Capabilities = _message("UnityRLCapabilitiesProto")
BrainParameters = _message("BrainParametersProto")
AgentInfos = _message("UnityRLOutputProto.ListAgentInfoProto")
AgentAction = _message("AgentActionProto")
Observation = _message("ObservationProto")
DemonstrationMeta = _message("DemonstrationMetaProto")
EnvironmentInitialized = _message("TrainingEnvironmentInitialized")

Envelope = _message("Envelope", "views")
InfoColumns = _message("InfoColumns", "views")
InfoRows = _message("InfoRows", "views")
ActionColumns = _message("ActionColumns", "views")
PairColumns = _message("PairColumns", "views")


def varint(number: int) -> bytes:
    """Return a length as protobuf writes it."""
    groups = bytearray()
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*groups, number])


def opening(field: int, size: int) -> bytes:
    """Return what precedes ``size`` bytes in a message, array or bytes field."""
    return varint(field << 3 | 2) + varint(size)
