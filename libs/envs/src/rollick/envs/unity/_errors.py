"""The exceptions of ``mlagents_envs``, with finer ones under them."""

from rollick.envs._errors import EnvError, UsageError


class UnityException(Exception):
    """The base of every error about Unity."""


class UnityEnvironmentException(UnityException):
    """The environment could not be started, or can no longer be used."""


class UnityLaunchException(UnityEnvironmentException, UsageError):
    """The build is missing or cannot be run, or the settings for running it are wrong."""


class UnityVersionException(UnityEnvironmentException, UsageError):
    """The player speaks a version of the protocol that Rollick does not."""


class UnityCrashException(UnityEnvironmentException, EnvError):
    """The player died or vanished. The message ends with the last lines of its log."""


class UnityCommunicationException(UnityException, EnvError):
    """The player sent a malformed message."""


class UnityCommunicatorStoppedException(UnityException, EnvError):
    """The player quit of its own accord, or the Editor left Play mode."""


class UnityObservationException(UnityException, EnvError):
    """An observation does not fit its spec, or an observation or reward is not finite."""


class UnityActionException(UnityException):
    """An action has the wrong shape, is not finite, or is for an unknown behaviour."""


class UnityTimeOutException(UnityException, EnvError):
    """The player did not connect or answer in time."""


class UnitySideChannelException(UnityException):
    """A side channel was given values that it cannot send."""


class UnityWorkerInUseException(UnityException, UsageError):
    """Another program is listening on the port."""


class UnityPolicyException(UnityException):
    """A policy cannot be used. Rollick never raises it, but users' code may."""


class UnityGymException(UnityException):
    """The scene, or a call, does not fit a Gymnasium or PettingZoo wrapper."""
