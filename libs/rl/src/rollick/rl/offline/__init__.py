"""Logged data: readers, writers and converters. Files need the ``offline`` extra."""

from rollick.rl.offline._assembly import Part
from rollick.rl.offline._config import ActionUnits, InputConfig
from rollick.rl.offline._convert import convert
from rollick.rl.offline._dataset import DatasetReader, JsonReader, Paths
from rollick.rl.offline._episodes import whole_episodes
from rollick.rl.offline._errors import DataError
from rollick.rl.offline._estimators import (
    Estimate,
    LoggedSteps,
    direct_method,
    doubly_robust,
    importance_sampling,
    logged_return,
    weighted_importance_sampling,
)
from rollick.rl.offline._mixing import SAMPLER, MixedInput, ShuffledInput, Source, open_input
from rollick.rl.offline._reader import Description, InputReader, IOContext
from rollick.rl.offline._summary import Summary, summarize
from rollick.rl.offline._writers import JsonWriter, OutputWriter, ParquetWriter

__all__ = [
    "SAMPLER",
    "ActionUnits",
    "DataError",
    "DatasetReader",
    "Description",
    "Estimate",
    "IOContext",
    "InputConfig",
    "InputReader",
    "JsonReader",
    "JsonWriter",
    "LoggedSteps",
    "MixedInput",
    "OutputWriter",
    "ParquetWriter",
    "Part",
    "Paths",
    "ShuffledInput",
    "Source",
    "Summary",
    "convert",
    "direct_method",
    "doubly_robust",
    "importance_sampling",
    "logged_return",
    "open_input",
    "summarize",
    "weighted_importance_sampling",
    "whole_episodes",
]
