import socket
import threading
import time
from itertools import count

import psutil
import pytest

from rollick.envs.unity import UnityEnvironment
from rollick.envs.unity.player import build, play


def listening():
    found = psutil.Process().net_connections("tcp")
    return {one.laddr for one in found if one.status == psutil.CONN_LISTEN}


def players():
    children = psutil.Process().children(recursive=True)
    return [one for one in children if any("player.py" in part for part in one.cmdline())]


@pytest.fixture(autouse=True)
def nothing_is_left():
    before = listening()
    yield
    assert listening() <= before
    assert not players()


@pytest.fixture
def running_players():
    return players


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as trial:
        return trial.getsockname()[1]


@pytest.fixture
def make_build(tmp_path):
    names = count()
    return lambda *games, **settings: build(tmp_path / f"Game {next(names)}", *games, **settings)


@pytest.fixture
def press_play():
    """Start the stand-in in a thread, once something listens. That is quicker than a build."""
    threads = []

    def start(*games, **settings):
        def run():
            # Twice in a row, because the trial of the port listens too, for a moment.
            give_up, times = time.monotonic() + 20, 0
            while times < 2 and time.monotonic() < give_up:
                time.sleep(0.01)
                times = times + 1 if port in {one.port for one in listening()} else 0
            play(*games, port=port, **settings)

        with socket.create_server(("127.0.0.1", 0)) as trial:
            port = trial.getsockname()[1]
        threads.append(threading.Thread(target=run, daemon=True))
        threads[-1].start()
        return port

    yield start
    for thread in threads:
        thread.join(10)
        assert not thread.is_alive()


@pytest.fixture
def editor(press_play):
    """Return a low-level environment whose Editor plays these games."""
    opened = []

    def connect(*games, settings=None, **options):
        port = press_play(*games, **(settings or {}))
        opened.append(UnityEnvironment(base_port=port, **options))
        return opened[-1]

    yield connect
    for env in opened:
        env.__exit__()
