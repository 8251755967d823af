"""The keys of one behaviour in an ML-Agents config, with that trainer's defaults."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import Field, field_validator, model_validator

from rollick.rl._settings import Integer, Real, Settings

Count: TypeAlias = Annotated[Integer, Field(gt=0)]
Natural: TypeAlias = Annotated[Integer, Field(ge=0)]
Positive: TypeAlias = Annotated[Real, Field(gt=0)]
Weight: TypeAlias = Annotated[Real, Field(ge=0)]
Share: TypeAlias = Annotated[Real, Field(ge=0, le=1)]
Decay: TypeAlias = Literal["constant", "linear"]


class Section(Settings):
    """A group of keys. A heading with nothing under it has the defaults."""

    @model_validator(mode="before")
    @classmethod
    def _from_nothing(cls, given: Any) -> Any:
        given = {} if given is None else given
        return cls.completed(dict(given)) if isinstance(given, Mapping) else given

    @classmethod
    def completed(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Return the keys with any defaults that depend on other keys."""
        return given


class Memory(Section):
    sequence_length: Count = 64
    memory_size: Annotated[Count, Field(multiple_of=2)] = 128


class Network(Section):
    normalize: bool = False
    hidden_units: Count = 128
    num_layers: Annotated[Natural, Field(le=100)] = 2
    vis_encode_type: Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected"] = (
        "simple"
    )
    memory: Memory | None = None
    goal_conditioning_type: Literal["hyper", "none"] = "hyper"
    deterministic: bool = False


class Signal(Section):
    gamma: Share = 0.99
    strength: Weight = 1.0
    network_settings: Network = Field(default_factory=Network)


class Learned(Signal):
    learning_rate: Weight = 3e-4
    encoding_size: Count | None = None

    @classmethod
    def completed(cls, given: dict[str, Any]) -> dict[str, Any]:
        size = given.get("encoding_size")
        return given if size is None else {"network_settings": {"hidden_units": size}} | given


class RND(Learned):
    learning_rate: Weight = 1e-4


class GAIL(Learned):
    demo_path: str
    use_actions: bool = False
    use_vail: bool = False


class Signals(Section):
    extrinsic: Signal | None = None
    curiosity: Learned | None = None
    rnd: RND | None = None
    gail: GAIL | None = None

    @classmethod
    def completed(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {name: {} if one is None else one for name, one in given.items()}

    @model_validator(mode="after")
    def _check_has_one(self) -> Self:
        if not any(one for _, one in self):
            raise ValueError("should list a signal, such as extrinsic")
        return self


class Cloning(Section):
    demo_path: str
    steps: Natural = 0
    strength: Weight = 1.0
    samples_per_update: Natural = 0
    num_epoch: Natural | None = None
    batch_size: Natural | None = None


class SelfPlay(Section):
    save_steps: Count = 20_000
    team_change: Count | None = None
    swap_steps: Count = 2000
    window: Count = 10
    play_against_latest_model_ratio: Share = 0.5
    initial_elo: Real = 1200.0


class OnPolicy(Section):
    batch_size: Count = 1024
    buffer_size: Count = 10_240
    learning_rate: Weight = 3e-4
    beta: Weight = 0.005
    epsilon: Weight = 0.2
    lambd: Share = 0.95
    num_epoch: Count = 3
    learning_rate_schedule: Decay = "linear"
    beta_schedule: Decay = "linear"
    epsilon_schedule: Decay = "linear"

    @classmethod
    def completed(cls, given: dict[str, Any]) -> dict[str, Any]:
        is_constant = given.get("learning_rate_schedule") == "constant"
        followers = ("beta_schedule", "epsilon_schedule") if is_constant else ()
        return dict.fromkeys(followers, "constant") | given


class PPO(OnPolicy):
    shared_critic: bool = False


class SAC(Section):
    batch_size: Count = 128
    buffer_size: Count = 50_000
    learning_rate: Weight = 3e-4
    learning_rate_schedule: Decay = "constant"
    buffer_init_steps: Natural = 0
    tau: Annotated[Positive, Field(le=1)] = 0.005
    steps_per_update: Positive = 1
    reward_signal_steps_per_update: Positive | None = None
    save_replay_buffer: bool = False
    init_entcoef: Positive = 1.0


class Behavior(Section):
    """A behaviour's keys. Each trainer's subclass says which hyperparameters there are."""

    trainer_type: Literal["ppo", "sac", "poca"] = "ppo"
    hyperparameters: Any
    network_settings: Network = Field(default_factory=Network)
    reward_signals: Signals = Field(default_factory=lambda: Signals(extrinsic=Signal()))
    behavioral_cloning: Cloning | None = None
    self_play: SelfPlay | None = None
    init_path: str | None = None
    max_steps: Count = 500_000
    time_horizon: Count = 64
    summary_freq: Count = 50_000
    checkpoint_interval: Count = 500_000
    keep_checkpoints: Integer = 5
    even_checkpoints: bool = False
    threaded: bool = False

    @property
    def steps_per_checkpoint(self) -> int:
        """The interval, after ``even_checkpoints`` has had its say."""
        if self.even_checkpoints and self.keep_checkpoints > 0:
            return max(self.max_steps // self.keep_checkpoints, 1)
        return self.checkpoint_interval

    @field_validator("max_steps", mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        try:
            return float(given) if isinstance(given, str) else given
        except ValueError:
            return given

    @model_validator(mode="after")
    def _check_sequences_fit(self) -> Self:
        memory, batch = self.network_settings.memory, self.hyperparameters.batch_size
        if memory is not None and memory.sequence_length > batch:
            raise ValueError(
                f"network_settings.memory.sequence_length is {memory.sequence_length}, but "
                f"should be at most hyperparameters.batch_size, which is {batch}"
            )
        return self


class _PPOBehavior(Behavior):
    hyperparameters: PPO = Field(default_factory=PPO)


class _POCABehavior(Behavior):
    hyperparameters: OnPolicy = Field(default_factory=OnPolicy)


class _SACBehavior(Behavior):
    hyperparameters: SAC = Field(default_factory=SAC)


def parse_behavior(values: Mapping[str, Any]) -> Behavior:
    """Validate a behaviour's keys, by its ``trainer_type``."""
    kinds: dict[str, type[Behavior]]
    kinds = {"ppo": _PPOBehavior, "poca": _POCABehavior, "sac": _SACBehavior}
    trainer = values.get("trainer_type", "ppo")
    if str(trainer) not in kinds:
        return _PPOBehavior.parse({"trainer_type": trainer})  # Raises, about this key alone.
    return kinds[trainer].parse(values)
