"""The config files and results folders of ``mlagents-learn``, on Rollick's own trainer."""

from rollick.rl.mlagents._learn import learn
from rollick.rl.mlagents._options import RunOptions, is_mlagents_config, read_options
from rollick.rl.mlagents._translation import translate

__all__ = ["RunOptions", "is_mlagents_config", "learn", "read_options", "translate"]
