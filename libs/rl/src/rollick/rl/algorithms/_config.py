"""The keys that every run has, whatever its algorithm."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

import gymnasium
import torch
from pydantic import Field, PlainSerializer, PlainValidator, field_validator

from rollick.envs import Behavior, EnvFactory, UsageError, did_you_mean
from rollick.rl._settings import Arguments, Code, Integer, Real, Settings, load_code, plain_settings
from rollick.rl.algorithms._lessons import ParameterConfig
from rollick.rl.algorithms._self_play import SelfPlayConfig
from rollick.rl.exploration import ExplorationConfig
from rollick.rl.models import HeadConfig, ModelConfig
from rollick.rl.offline._keys import Location
from rollick.rl.policy import Policy
from rollick.rl.policy._mapping import read_mapping, save_mapping
from rollick.rl.rewards import RewardsConfig

_Mapping: TypeAlias = Annotated[
    dict[str, str] | Callable[..., str], PlainValidator(read_mapping), PlainSerializer(save_mapping)
]


class _Wrapper(Settings):
    name: Code
    kwargs: Arguments = Field(default={})

    def wrap(self, env: Any) -> Any:
        if not isinstance(self.name, str) or ":" in self.name:
            return load_code(self.name, "wrappers")(env, **self.kwargs)
        is_vector = isinstance(env, gymnasium.vector.VectorEnv)
        family: Any = gymnasium.wrappers.vector if is_vector else gymnasium.wrappers
        if self.name not in family.__all__:
            hint = did_you_mean(self.name, family.__all__)
            raise UsageError(f"{family.__name__} has no wrapper '{self.name}'.{hint}")
        return getattr(family, self.name)(env, **self.kwargs)


class Config(Settings):
    """A run's settings. Each algorithm's config adds its own keys to these.

    Make one with :func:`~rollick.rl.trainer.load_config`, or pass the keys straight to
    :class:`~rollick.rl.trainer.Trainer`.

    Attributes:
        model_defaults: The algorithm's own defaults for keys of ``model``.
        exploration_defaults: Those for keys of ``exploration``.
        is_offline: Whether the algorithm learns from logged data alone.
        unused: Inherited keys that mean nothing to it.
    """

    is_offline: ClassVar[bool] = False
    unused: ClassVar[tuple[str, ...]] = ()
    model_defaults: ClassVar[dict[str, Any]] = {}
    exploration_defaults: ClassVar[dict[str, Any]] = {}

    env: Code = Field(
        description="A Gymnasium id (also as `module:Id`), `envpool:Id`, `module:name` or "
        "`file.py:name`; in Python, also a class or function that builds the env."
    )
    env_kwargs: Arguments = Field(default={}, description="Keyword arguments for the env.")
    env_parameters: dict[str, ParameterConfig] = Field(
        default={},
        description="Numbers to give the env before each episode, by name. Each is a number, a "
        "sampler or a `curriculum`.",
    )
    wrappers: tuple[_Wrapper, ...] = Field(
        default=(),
        description="Wrappers, innermost first. Each is a name from `gymnasium.wrappers` or an "
        "import path, alone or as `{name: ..., kwargs: {...}}`.",
    )
    algo: Code = Field(description="The algorithm, or your own `Algorithm` subclass or its path.")
    seed: Integer | None = Field(
        default=None, ge=0, description="Fixes the whole run. By default one is drawn, and saved."
    )
    steps: Integer | None = Field(
        default=None,
        gt=0,
        description="The run's total of agent decisions, which schedules span. By default a run "
        "stops at the env's reward threshold, or after 1,000,000.",
    )
    learning_stops: Integer | None = Field(
        default=None,
        ge=0,
        description="A policy's own steps after which it only plays. The run ends once every "
        "learner is past its own. With 0 it never learns, and does not end the run.",
    )
    stop_return: Real | None = Field(
        default=None, description="Stop once the last 20 training episodes average this."
    )
    num_envs: Integer = Field(
        default=8, gt=0, le=1_000_000, description="Copies of the env, in all."
    )
    workers: Literal["auto"] | Annotated[Integer, Field(ge=0)] = Field(
        default="auto",
        description="Sampling processes, each with its share of the envs and a copy of the policy. "
        "With 0, all runs in the trainer's process. `auto` gives the results of 0, but steps "
        "Gymnasium's, ALE's and PettingZoo's own envs on several cores if that is faster.",
    )
    worker_timeout: Real | None = Field(
        default=None,
        gt=0,
        description="Seconds after which a worker's rollout counts as hung. By default, 20 times "
        "the slowest so far and at least 60, or 1,800 for the first.",
    )
    asynchronous: bool = Field(
        default=False,
        description="Whether workers sample while it learns, so that a slow env holds nobody up. "
        "Such a run does not repeat exactly, and `workers: auto` is then one for each CPU.",
    )
    rollouts_ahead: Integer = Field(
        default=2, gt=0, description="How many unread rollouts an asynchronous worker may have."
    )
    device: str = Field(
        default="auto",
        description="`cpu`, `cuda` or `cuda:N`. `auto` takes a GPU, if there is one, for "
        "convolutions and for dense models too large for a CPU to keep up with it.",
    )
    capture: bool = Field(
        default=True, description="Whether to capture and replay. Turn it off to debug a model."
    )
    model: ModelConfig = Field(default_factory=ModelConfig, description="The network.")
    exploration: ExplorationConfig = Field(
        default_factory=ExplorationConfig, description="How actions are chosen while training."
    )
    rewards: RewardsConfig = Field(default_factory=RewardsConfig, description="What is learned.")
    gamma: Real = Field(default=0.99, ge=0, le=1, description="The discount per step.")
    max_entities: Integer = Field(
        default=64, gt=0, le=65_536, description="The longest list in a `Sequence` observation."
    )
    normalize_obs: bool = Field(
        default=True, description="Whether Box observations are standardised by running statistics."
    )
    policies: Annotated[dict[str, dict[str, Any]], PlainSerializer(plain_settings)] = Field(
        default={},
        description="Policies by id, each with keys of its own that override the run's, or with "
        "`scripted` or `frozen`. By default there is one for each behaviour.",
    )
    behaviors: Annotated[dict[str, dict[str, Any]], PlainSerializer(plain_settings)] = Field(
        default={},
        description="Like `policies`, by behaviour or `*`, but each is made only when its "
        "behaviour first appears. A behaviour that has no entry is then an error.",
    )
    mapping: _Mapping = Field(
        default={},
        description="Which policy plays which agent: a table from agents, behaviours or `*` to "
        "ids, or a function of an `Agent` or its path.",
    )
    trainable: tuple[str, ...] | None = Field(
        default=None, description="The policies that learn. By default, all that the run builds."
    )
    max_loaded_policies: Integer = Field(
        default=100, gt=0, description="How many stay in memory. The least used wait on disk."
    )
    self_play: SelfPlayConfig | None = Field(
        default=None, description="Whether, and how, teams play against snapshots of each other."
    )
    init_from: str | None = Field(
        default=None, description="A run or checkpoint whose policy to start from, at step 0."
    )
    output: Location | None = Field(
        default=None, description="A folder or URL in which to record every training step."
    )
    output_format: Literal["parquet", "json"] = Field(
        default="parquet", description="How: as Parquet, or as RLlib's JSON lines."
    )
    checkpoint_every: Integer | None = Field(
        default=None,
        gt=0,
        description="Steps between checkpoints. By default, one every 10 seconds.",
    )
    eval_every: Integer | None = Field(
        default=None,
        ge=0,
        description="Steps between evaluations, or 0 for none. By default they are spaced to cost "
        "a twentieth of the steps. One more comes at the end.",
    )
    eval_episodes: Integer = Field(default=10, gt=0, description="Episodes in an evaluation.")
    eval_max_steps: Integer = Field(
        default=10_000,
        gt=0,
        description="Where evaluation cuts an episode, if the env has no time limit.",
    )

    def env_factory(self, lessons: Mapping[str, int] | None = None) -> EnvFactory:
        """Return what builds this config's env, with its arguments, wrappers and parameters.

        Args:
            lessons: The lesson that each parameter has come to, if not the first.
        """
        wrappers = [wrapper.wrap for wrapper in self.wrappers]
        return EnvFactory(
            self.env,
            self.env_kwargs,
            wrappers,
            max_entities=self.max_entities,
            parameters=self.parameters_in(lessons or {}),
        )

    def parameters_in(self, lessons: Mapping[str, int]) -> dict[str, Any]:
        """Return the number or sampler of each of ``env_parameters`` in its lesson."""
        return {key: one.value_in(lessons.get(key, 0)) for key, one in self.env_parameters.items()}

    def settings_of(self, policy_id: str) -> dict[str, Any]:
        """Return the keys that ``policies`` or ``behaviors`` give a policy."""
        usual = self.behaviors.get(policy_id, self.behaviors.get("*", {}))
        return self.policies.get(policy_id, usual)

    def with_time_limit(self, limit: int | None) -> Self:
        """Return this config with the env's time limit as the ``horizon`` of any logged data."""
        return self

    def head_config(self) -> HeadConfig:
        """Return what this algorithm needs a policy's outputs to mean."""
        return HeadConfig()

    def exploration_config(self) -> ExplorationConfig:
        """Return the exploration's settings, with the algorithm's defaults filled in."""
        is_usual = self.exploration.type in (None, self.exploration_defaults.get("type"))
        defaults = self.exploration_defaults if is_usual else {}
        return self.exploration.resolved(**{"type": "sampling", "per_worker": False} | defaults)

    def make_policy(self, behavior: Behavior, device: torch.device | str = "cpu") -> Policy:
        """Return a new policy of the kind that this algorithm trains, for a behaviour's spaces.

        Raises:
            rollick.envs.UsageError: If the algorithm, model or exploration cannot work with them.
        """
        return Policy(
            behavior.observation_space,
            behavior.action_space,
            self.model.resolved(behavior.observation_space, **self.model_defaults),
            head=self.head_config(),
            exploration=self.exploration_config(),
            normalize_obs=self.normalize_obs,
            device=device,
            capture=self.capture,
        )

    @field_validator("wrappers", mode="before")
    @classmethod
    def _from_names(cls, given: Any) -> Any:
        listed = given if isinstance(given, list | tuple) else [given]
        return [one if isinstance(one, Mapping | _Wrapper) else {"name": one} for one in listed]

    @field_validator("workers", mode="before")
    @classmethod
    def _check_workers(cls, given: Any) -> Any:
        if given != "auto" and not str(given).isdecimal():
            raise ValueError("should be auto or a count")
        return given

    @field_validator("self_play", mode="before")
    @classmethod
    def _from_flag(cls, given: Any) -> Any:
        return None if given is False else given

    @field_validator("policies", "behaviors", mode="before")
    @classmethod
    def _from_ids(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            return {key: {} if one is None else one for key, one in given.items()}
        return {key: {} for key in given} if isinstance(given, list | tuple) else given

    @field_validator("init_from", mode="before")
    @classmethod
    def _from_path(cls, given: Any) -> Any:
        return str(given) if hasattr(given, "__fspath__") else given

    @field_validator("device")
    @classmethod
    def _check_device(cls, given: str) -> str:
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", given):
            raise ValueError("should be auto, cpu, cuda or cuda:N")
        return given
