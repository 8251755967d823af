"""``rollick mlagents``: the flags of ``mlagents-learn``."""

from typing import Annotated, Any, TypeAlias

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from rollick.cli._loading import load
from rollick.cli._reporting import reporting

_REST = "--env-args"
_Whole: TypeAlias = int | None
_Text: TypeAlias = str | None


class LearnCommand(TyperCommand):
    """Reads flags as argparse does: any may be shortened, and one takes the rest of the line."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Spell the flags out, and parse them."""
        known = [name for one in self.params for name in one.opts]
        spelled: list[str] = []
        for at, word in enumerate(args):
            flag, equals, value = word.partition("=")
            near = [name for name in known if name.startswith(flag) and flag.startswith("--")]
            flag = near[0] if len(near) == 1 else flag
            if flag == _REST:
                spelled += [f"{_REST}={one}" for one in [*[value] * len(equals), *args[at + 1 :]]]
                break
            spelled.append(flag + equals + value)
        return super().parse_args(ctx, spelled)


def _value(text: str, *names: str, metavar: str = "N") -> Any:
    return Option(*names, metavar=metavar, help=text)


def _switch(name: str, text: str) -> Any:
    return Option(name, help=text, hidden=not text)


def mlagents(
    context: typer.Context,
    config: Annotated[_Text, Argument(metavar="CONFIG.yaml", help="An ML-Agents config.")] = None,
    env_path: Annotated[
        _Text, _value("The build, if not the Editor.", "--env", metavar="PATH")
    ] = None,
    run_id: Annotated[_Text, _value("The run's name.  [default: ppo]", metavar="ID")] = None,
    results_dir: Annotated[
        _Text, _value("Where runs go.  [default: results]", metavar="PATH")
    ] = None,
    resume: Annotated[bool, _switch("--resume", "Continue the run.")] = False,
    force: Annotated[bool, _switch("--force", "Replace the run.")] = False,
    initialize_from: Annotated[_Text, _value("A run to take weights from.", metavar="ID")] = None,
    inference: Annotated[bool, _switch("--inference", "Play, and do not learn.")] = False,
    deterministic: Annotated[
        bool, _switch("--deterministic", "Take the likeliest actions.")
    ] = False,
    seed: Annotated[_Whole, _value("The seed.  [default: a random one]")] = None,
    num_envs: Annotated[_Whole, _value("How many players to run.  [default: 1]")] = None,
    num_areas: Annotated[_Whole, _value("Training areas in each.  [default: 1]")] = None,
    base_port: Annotated[_Whole, _value("The first player's port.  [default: a free one]")] = None,
    timeout_wait: Annotated[_Whole, _value("Seconds to wait for a player.  [default: 60]")] = None,
    max_lifetime_restarts: Annotated[_Whole, _value("Of a player, or -1.  [default: 10]")] = None,
    restarts_rate_limit_n: Annotated[_Whole, _value("In one period, or -1.  [default: 1]")] = None,
    restarts_rate_limit_period_s: Annotated[_Whole, _value("That period.  [default: 60]")] = None,
    width: Annotated[_Whole, _value("The window's width.  [default: 84]")] = None,
    height: Annotated[_Whole, _value("Its height.  [default: 84]")] = None,
    quality_level: Annotated[_Whole, _value("Unity's quality level.  [default: 5]")] = None,
    time_scale: Annotated[float | None, _value("Unity's time scale.  [default: 20]")] = None,
    target_frame_rate: Annotated[_Whole, _value("Unity's, or -1.  [default: -1]")] = None,
    capture_frame_rate: Annotated[_Whole, _value("Unity's.  [default: 60]")] = None,
    no_graphics: Annotated[bool, _switch("--no-graphics", "Draw nothing.")] = False,
    no_graphics_monitor: Annotated[
        bool, _switch("--no-graphics-monitor", "Draw in one player.")
    ] = False,
    device: Annotated[
        _Text, _value("cpu, cuda or cuda:N.", "--torch-device", metavar="NAME")
    ] = None,
    debug: Annotated[bool, _switch("--debug", "Log details.")] = False,
    env_args: Annotated[
        list[str] | None, _value("The rest is for the build.", metavar="...")
    ] = None,
    load_model: Annotated[bool, _switch("--load", "")] = False,
    train_model: Annotated[bool, _switch("--train", "")] = False,
    torch: Annotated[bool, _switch("--torch", "")] = False,
    tensorflow: Annotated[bool, _switch("--tensorflow", "")] = False,
) -> None:
    """Train in Unity, with the config and flags of mlagents-learn."""
    given = {
        k: one for k, one in context.params.items() if one not in (None, ()) and one is not False
    }
    with reporting() as report:
        load("_mlagents").run(given.pop("config", None), given, report)
