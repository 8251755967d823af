"""What a data set may leave unsaid."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from rollick.rl._settings import Integer, Settings

ActionUnits: TypeAlias = Literal["env", "normalized"]
"""Whether continuous actions are as the env takes them, or scaled so that its bounds are ±1."""

Column: TypeAlias = Literal[
    "obs",
    "next_obs",
    "actions",
    "rewards",
    "terminated",
    "truncated",
    "dones",
    "episodes",
    "agents",
    "t",
    "log_probs",
    "probs",
    "masks",
    "next_masks",
]


class InputConfig(Settings):
    """How to read logged data. In a config, these keys go under ``input_config``."""

    action_units: ActionUnits | None = Field(
        default=None,
        description="`env` if continuous actions are stored as the env takes them, `normalized` "
        "if they are scaled so that its bounds are -1 and 1. Required where the data fits both.",
    )
    horizon: Annotated[Integer, Field(ge=1)] | None = Field(
        default=None,
        description="The time limit that the data was logged under. An episode of this length "
        "counts as truncated where the data has only `dones`, or marks no ending. By default, the "
        "env's limit.",
    )
    policy_id: str | None = Field(
        default=None,
        description="Whose steps to read. Required where the data holds several policies.",
    )
    columns: dict[Column, str] = Field(
        default={}, description="The data's own names for columns, such as `{obs: state}`."
    )
    pixel_order: Literal["HWC", "CHW"] | None = Field(
        default=None,
        description="For uncompressed colour images in a `.demo` file: `HWC` up to ML-Agents "
        "4.0.0, and `CHW` after it.",
    )
    max_bytes: Integer = Field(
        default=2**29,
        ge=1,
        description="The most that one line, packed column or row may take once inflated. A "
        "larger file may also inflate no more than 200 times.",
    )
