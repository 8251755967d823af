"""The ways to run the stand-in: as a build, as the Editor, and as a recorder."""

import dataclasses
import json
import logging
import os
import shlex
import sys
import threading
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from rollick.envs.unity._ports import EDITOR_PORT
from rollick.envs.unity._specs import ActionTuple
from rollick.envs.unity.demos import DemoWriter
from rollick.envs.unity.player._academy import Academy, GameSource, new_scene
from rollick.envs.unity.player._client import Settings, connect

_log = logging.getLogger(__name__)

_SCRIPT = """\
import sys

sys.path[:] = {path!r}
from rollick.envs.unity.player._entry import main

main({description!r}, sys.argv[1:])
"""


def build(path: str | os.PathLike[str], *games: GameSource, **settings: Any) -> Path:
    """Write an executable that Rollick or ``mlagents-learn`` can launch like a Unity build.

    It runs on this Python, wherever it is launched from.

    Args:
        path: The build's name, without a suffix.
        *games: What is in its scene.
        **settings: The fields of :class:`Settings`.

    Returns:
        The path to launch, which is ``NAME.x86_64``, ``NAME.app`` on macOS, or ``NAME.cmd`` on
        Windows.
    """
    games = games or ("ball",)
    Academy(games, new_scene(0))  # A mistake is easier to see here than in the player's log.
    description = json.dumps([games, dataclasses.asdict(Settings(**settings))])
    stem = Path(path).absolute()
    script = Path(f"{stem}_Data") / "player.py"
    script.parent.mkdir(parents=True, exist_ok=True)
    folders = [str(Path(one).absolute()) for one in sys.path]
    script.write_text(_SCRIPT.format(path=folders, description=description), encoding="utf-8")
    if sys.platform == "win32":
        launcher = Path(f"{stem}.cmd")
        command = f'@"{sys.executable}" -I "{script}"'.replace("%", "%%")
        launcher.write_text(f"{command} %*\n", encoding="oem")
        return launcher
    launcher = program = Path(f"{stem}.x86_64")
    if sys.platform == "darwin":
        launcher = Path(f"{stem}.app")
        program = launcher / "Contents" / "MacOS" / stem.name
        program.parent.mkdir(parents=True, exist_ok=True)
    command = shlex.join([sys.executable, "-I", str(script)])
    # Idle BLAS threads would spin as it starts.
    program.write_text(f'#!/bin/sh\nOPENBLAS_NUM_THREADS=1 exec {command} "$@"\n', encoding="utf-8")
    program.chmod(0o755)
    return launcher


def play(*games: GameSource, port: int = EDITOR_PORT, **settings: Any) -> bool:
    """Connect from this process, as the Editor does on Play, and run until the trainer closes.

    Args:
        *games: What is in the scene.
        port: Where a trainer is listening already.
        **settings: The fields of :class:`Settings`.

    Returns:
        Whether a trainer answered.
    """
    return connect(games or ("ball",), port, Settings(**settings), _log.info)


def record(
    path: str | os.PathLike[str],
    game: GameSource,
    steps: int,
    *,
    seed: int = 0,
    package_version: str = "3.0.0",
) -> None:
    """Write a ``.demo`` file of a game's first agent, played by the game's expert.

    Args:
        path: The file, which must not exist.
        game: The game.
        steps: How many records to write.
        seed: For the game.
        package_version: The version of Unity's package whose layout to use.
    """
    academy = Academy([game], new_scene(seed))
    (played,) = academy.games
    stored = nothing = played.spec.action_spec.empty_action(1)
    name = f"{played.name}?team={played.teams[0]}"
    with DemoWriter(path, name, played.spec, package_version=package_version) as writer:
        while steps > 0:
            academy.advance()
            for rows, records, _ in played._queue:
                if steps > 0 and 0 in rows:
                    steps -= 1
                    own = records[rows == 0]
                    # Unity stores the action before the observation, and clears it at an ending.
                    writer.write(own, stored)
                    stored = nothing if own.done[0] else stored
            played._queue.clear()
            academy.scene.stats.clear()
            actions = {}
            if (deciding := academy.deciding.get(played)) is not None:
                chosen = actions[played] = played.expert(deciding)
                if len(first := np.flatnonzero(deciding == 0)):
                    stored = ActionTuple(chosen.continuous[first], chosen.discrete[first])
            academy.act(actions)


def main(description: str, arguments: Sequence[str]) -> None:
    """Run as a build, with Unity's arguments."""
    games, settings = json.loads(description)
    flags = {flag.lower(): value for flag, value in pairwise(arguments)}
    if (log_file := flags.get("-logfile", "-")) != "-":
        sys.stdout = sys.stderr = Path(log_file).open("w", encoding="utf-8", buffering=1)  # noqa: SIM115
    log = partial(print, flush=True)
    log(f"Rollick's stand-in player, with the arguments {list(arguments)}.")
    port = flags.get("--mlagents-port")
    if port is None or not connect(games, int(port), Settings(**settings), log):
        log("Could not connect to a trainer. Playing on alone until killed, as Unity would.")
        threading.Event().wait()
    log("Quitting.")
