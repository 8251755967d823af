"""``rollick mlagents``."""

import logging
from typing import Any

from rollick.cli._reporting import Report
from rollick.rl.mlagents import learn, read_options


def run(config: str | None, flags: dict[str, Any], report: Report) -> None:
    """Train as ``mlagents-learn`` would, and log as it does."""
    logging.basicConfig(format="[%(levelname)s] %(message)s")
    for flag in ("torch", "tensorflow", "train_model"):
        if flags.pop(flag, False):
            logging.getLogger(__name__).warning("--%s has no effect.", flag.removesuffix("_model"))
    options = read_options(config, flags)
    if options.run.debug:
        logging.getLogger("rollick").setLevel(logging.DEBUG)
    learn(options, say=lambda line: report.say(f"[INFO] {line}"))
