"""Builds: finding them, running them, and outliving none."""

import os
import shlex
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest

from rollick.envs import UsageError, unity
from rollick.envs.unity import UnityEnvironment
from rollick.envs.unity._launch import find_executable

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs file modes and shell scripts")


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch(0o755)


@pytest.mark.parametrize(
    ("system", "given", "files"),
    [
        ("linux", "G", ["G.x86_64", "G.x86", "G"]),
        ("linux", "G.x86", ["G.x86", "G.x86_64"]),
        ("linux", "G.exe", ["G.x86_64", "G.exe"]),
        ("linux", "my.app.v1/G 1.2 ", ["my.app.v1/G 1.2.x86_64"]),
        ("linux", "run.sh", ["run.sh"]),
        ("linux", "Build [2]", ["Build [2]/G.x86_64", "Build [2]/UnityPlayer.so"]),
        ("darwin", "G", ["G.app/Contents/MacOS/G", "G.app/Contents/MacOS/A"]),
        ("darwin", "G.app/", ["G.app/Contents/MacOS/Product", "G.app/Contents/MacOS/.DS_Store"]),
        ("win32", "G", ["G.exe", "G/Other.exe"]),
        ("win32", "G.EXE", ["G.EXE"]),
        ("win32", "G", ["G.cmd", "G_Data/player.py"]),
        ("win32", "G", ["G/Z.exe", "G/UnityCrashHandler64.exe"]),
    ],
)
def test_the_first_of_these_files_is_the_build(tmp_path, monkeypatch, system, given, files):
    touch(tmp_path, *files)
    monkeypatch.chdir(tmp_path)
    assert find_executable(given, system) == tmp_path / files[0]


def test_a_missing_or_ambiguous_build_is_the_users_mistake(tmp_path):
    with pytest.raises(UsageError, match=r"no Unity build for this system at .*Nothing"):
        UnityEnvironment(tmp_path / "Nothing")
    touch(tmp_path, "A.exe", "B.exe")
    with pytest.raises(UsageError, match=r"for this system.*\.x86_64"):
        find_executable(tmp_path / "A.exe", "linux")
    with pytest.raises(unity.UnityEnvironmentException, match=r"several builds.*A\.exe, B\.exe"):
        find_executable(tmp_path, "win32")


@posix_only
def test_a_build_that_cannot_run_says_why(tmp_path):
    (build := tmp_path / "G").write_bytes(b"MZ\x90")
    with pytest.raises(unity.UnityLaunchException, match=r"chmod \+x"):
        UnityEnvironment(build)
    build.chmod(0o755)
    with pytest.raises(unity.UnityLaunchException, match="built for this system"):
        UnityEnvironment(build, base_port=0)
    build.write_text("#!/bin/sh\necho 'libGL.so: not found' >&2; exit 127")
    with pytest.raises(unity.UnityCrashException, match=r"(?s)127 before it connected.*libGL"):
        UnityEnvironment(build, base_port=0, timeout_wait=3600)
    build.write_text("#!/bin/sh\nexec sleep 600")
    with pytest.raises(unity.UnityTimeOutException, match="has not connected"):
        UnityEnvironment(build, base_port=0, timeout_wait=0.1)


@posix_only
def test_the_remedy_for_a_mode_can_be_pasted(tmp_path):
    (build := tmp_path / "Bob's $game").touch()
    with pytest.raises(unity.UnityLaunchException) as caught:
        find_executable(build)
    assert shlex.split(str(caught.value).partition("Run: ")[2]) == ["chmod", "+x", str(build)]


@posix_only
@pytest.mark.parametrize("name", ["no_proxy", "NO_PROXY", "UNRELATED"])
def test_a_player_is_told_to_reach_us_without_a_proxy(tmp_path, monkeypatch, name):
    for one in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(one, raising=False)
    monkeypatch.setenv(name, "intranet")
    (build := tmp_path / "G").write_text('#!/bin/sh\necho "[$no_proxy]"')
    build.chmod(0o755)
    expected = "localhost" if name == "UNRELATED" else "intranet,localhost"
    with pytest.raises(unity.UnityCrashException, match=rf"\[{expected}\]"):
        UnityEnvironment(build, base_port=0)


def test_a_player_gets_unitys_arguments_and_quits_when_told(make_build, tmp_path, free_port):
    engine, logs = unity.EngineConfigurationChannel(), tmp_path / "logs"
    engine.set_configuration(unity.EngineConfig.default_config())
    options = dict(no_graphics_monitor=True, additional_args=["--level", 2], log_folder=logs)
    with UnityEnvironment(
        make_build(), 3, free_port - 3, 9, side_channels=[engine], **options
    ) as env:
        env.reset()
        assert env.academy_capabilities.hybridActions
    arguments = ["-nographics", "-batchmode", "--mlagents-port", str(free_port), "-logFile"]
    log = (logs / "Player-3.log").read_text()
    assert str([*arguments, str(logs / "Player-3.log"), "--level", "2"]) in log
    for line in ("seed 9", "resolution: 80x80", "time scale: 20", "rate: -1", "Quitting"):
        assert line in log


@pytest.mark.parametrize("own_log", [False, True])
def test_a_death_is_noticed_without_the_timeout_and_shows_the_log(make_build, tmp_path, own_log):
    arguments = ["-LogFile", tmp_path / "mine.log"] * own_log
    build = make_build(fault="crash", fault_after=1)
    env = UnityEnvironment(build, base_port=0, timeout_wait=3600, additional_args=arguments)
    env.reset()
    with pytest.raises(unity.UnityCrashException, match=r"(?s)status 3.*NullReferenceException"):
        env.step()
    env.close()


def test_none_is_as_good_as_a_default_as_it_is_upstream(make_build, tmp_path):
    unset = dict.fromkeys(["seed", "no_graphics", "no_graphics_monitor"])
    with UnityEnvironment(make_build(), base_port=0, log_folder=tmp_path, **unset) as env:
        env.reset()
    log = (tmp_path / "Player-0.log").read_text()
    assert ("seed 0" in log, "-nographics" in log) == (True, False)


def test_a_hung_player_is_killed(make_build):
    with UnityEnvironment(make_build(fault="hang"), base_port=0) as env:
        env._link._timeout = 0.3  # Starting may take longer.
        with pytest.raises(unity.UnityTimeOutException, match=r"(?s)not answered.*asked to hang"):
            env.reset()


def test_a_player_that_was_never_reset_or_is_forgotten_is_killed(make_build, running_players):
    env = UnityEnvironment(make_build(), base_port=0)
    assert running_players()
    del env
    assert not running_players()


@posix_only
@pytest.mark.parametrize("how", ["SIGKILL", "SIGINT"])
def test_no_player_outlives_python(make_build, running_players, how):
    script = """
        import sys
        from rollick.envs.unity import UnityEnvironment
        env = UnityEnvironment(sys.argv[1], base_port=0)
        print(flush=True)
        sys.stdin.read()
    """
    command = [sys.executable, "-c", textwrap.dedent(script), make_build()]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as python:
        python.stdout.readline()
        (player,) = running_players()
        python.send_signal(getattr(signal, how))
        python.wait(30)
    _, alive = psutil.wait_procs([player], 1)
    # An orphan stays a zombie in a container whose first process reaps nothing.
    assert all(one.status() == psutil.STATUS_ZOMBIE for one in alive)
