"""Members of any space as one array, and action masks as one row of flags."""

from rollick.envs.spaces._json import space_from_json, space_to_json
from rollick.envs.spaces._kinds import BoundedSequence, Entities, Goal, Stacked
from rollick.envs.spaces._layout import Layout, split
from rollick.envs.spaces._masks import MASK_KEY, branches, pack_masks, without_mask

__all__ = [
    "MASK_KEY",
    "BoundedSequence",
    "Entities",
    "Goal",
    "Layout",
    "Stacked",
    "branches",
    "pack_masks",
    "space_from_json",
    "space_to_json",
    "split",
    "without_mask",
]
