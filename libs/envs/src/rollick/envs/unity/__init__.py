"""The Unity bridge: ML-Agents' protocol, under the names that ``mlagents_envs`` uses."""

from rollick.envs.unity._batch import UnityBatchEnv
from rollick.envs.unity._channels import (
    DefaultTrainingAnalyticsSideChannel,
    EngineConfig,
    EngineConfigurationChannel,
    EnvironmentParametersChannel,
    FloatPropertiesChannel,
    RawBytesChannel,
    StatsAggregationMethod,
    StatsSideChannel,
)
from rollick.envs.unity._environment import UnityEnvironment
from rollick.envs.unity._errors import (
    UnityActionException,
    UnityCommunicationException,
    UnityCommunicatorStoppedException,
    UnityCrashException,
    UnityEnvironmentException,
    UnityException,
    UnityGymException,
    UnityLaunchException,
    UnityObservationException,
    UnityPolicyException,
    UnitySideChannelException,
    UnityTimeOutException,
    UnityVersionException,
    UnityWorkerInUseException,
)
from rollick.envs.unity._gymnasium import UnityToGymWrapper
from rollick.envs.unity._parameters import Parameter
from rollick.envs.unity._sensors import PixelOrder
from rollick.envs.unity._side_channel import (
    IncomingMessage,
    OutgoingMessage,
    SideChannel,
    SideChannelManager,
)
from rollick.envs.unity._specs import (
    ActionSpec,
    ActionTuple,
    AgentId,
    BehaviorName,
    BehaviorSpec,
    DimensionProperty,
    GroupId,
    ObservationSpec,
    ObservationType,
)
from rollick.envs.unity._steps import (
    BaseEnv,
    BehaviorMapping,
    DecisionStep,
    DecisionSteps,
    TerminalStep,
    TerminalSteps,
)
from rollick.envs.unity._vector import UnityVectorEnv

__all__ = [
    "ActionSpec",
    "ActionTuple",
    "AgentId",
    "BaseEnv",
    "BehaviorMapping",
    "BehaviorName",
    "BehaviorSpec",
    "DecisionStep",
    "DecisionSteps",
    "DefaultTrainingAnalyticsSideChannel",
    "DimensionProperty",
    "EngineConfig",
    "EngineConfigurationChannel",
    "EnvironmentParametersChannel",
    "FloatPropertiesChannel",
    "GroupId",
    "IncomingMessage",
    "ObservationSpec",
    "ObservationType",
    "OutgoingMessage",
    "Parameter",
    "PixelOrder",
    "RawBytesChannel",
    "SideChannel",
    "SideChannelManager",
    "StatsAggregationMethod",
    "StatsSideChannel",
    "TerminalStep",
    "TerminalSteps",
    "UnityActionException",
    "UnityBatchEnv",
    "UnityCommunicationException",
    "UnityCommunicatorStoppedException",
    "UnityCrashException",
    "UnityEnvironment",
    "UnityEnvironmentException",
    "UnityException",
    "UnityGymException",
    "UnityLaunchException",
    "UnityObservationException",
    "UnityPolicyException",
    "UnitySideChannelException",
    "UnityTimeOutException",
    "UnityToGymWrapper",
    "UnityVectorEnv",
    "UnityVersionException",
    "UnityWorkerInUseException",
]
