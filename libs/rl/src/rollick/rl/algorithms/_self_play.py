"""The keys under ``self_play``."""

from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from rollick.rl._settings import Integer, Real, Settings


class SelfPlayConfig(Settings):
    """How a learner meets its past selves. ``true`` stands for the defaults."""

    snapshot_every: Integer = Field(
        default=20_000, gt=0, description="Steps between frozen copies of each learner."
    )
    window: Integer = Field(default=20, gt=0, description="How many of each learner's are kept.")
    latest_share: Real = Field(
        default=0.5,
        ge=0,
        le=1,
        description="The share of games in which every team is the latest. In the rest, one is.",
    )
    opponents: Literal["uniform", "win_rate"] = Field(
        default="uniform",
        description="Whether snapshots are equally likely, or likelier the more they win.",
    )
    swap_every: Integer = Field(
        default=1,
        gt=0,
        description="Steps between draws of the snapshot that new games are against. It is drawn "
        "at most once a rollout.",
    )
    team_change: Integer | None = Field(
        default=None,
        gt=0,
        description="If set, one team learns at a time, for this many of its steps. The others are "
        "snapshots or, in `latest_share` of the draws, up to date. `snapshot_every` then counts "
        "the learner's steps, and `swap_every` its opponents'.",
    )
    teams: tuple[tuple[str, ...], ...] | None = Field(
        default=None,
        description="Each team's agents or behaviours. By default each behaviour is a team or, if "
        "there is only one, each of its agents is.",
    )
    outcome: Literal["return", "final_reward"] = Field(
        default="return", description="The number whose sign tells a win from a loss."
    )
    initial_elo: Real = Field(default=1200, description="A learner's first rating.")
    elo_step: Real = Field(default=1, ge=0, description="The most that one result moves a rating.")

    @model_validator(mode="before")
    @classmethod
    def _from_flag(cls, given: Any) -> Any:
        return {} if given is True else given

    @field_validator("teams", mode="before")
    @classmethod
    def _from_names(cls, given: Any) -> Any:
        if not isinstance(given, list | tuple):
            return given
        return [[team] if isinstance(team, str) else team for team in given]
