"""Install the peers, run them and Rollick in turn, and print ratios and peak memory."""

import argparse
from fnmatch import fnmatch

from benchmarks import mlagents, offline, runtime, streaming, training, unity
from benchmarks.comparison import run_race, table


def main() -> None:
    """Run the workloads named on the command line, or all."""
    races = [
        *training.races(),
        *runtime.RACES,
        *streaming.RACES,
        *offline.RACES,
        *unity.races(),
        *mlagents.races(),
    ]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names = ", ".join(race.name for race in races)
    parser.add_argument("workloads", nargs="*", default=["*"], help=f"names or patterns: {names}")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each side (default: 3)")
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cpu", help="cuda races SB3 on the same GPU"
    )
    arguments = parser.parse_args()
    if arguments.device != "cpu":
        races = training.races(arguments.device)
        names = ", ".join(race.name for race in races)
    chosen = [one for one in races if any(fnmatch(one.name, p) for p in arguments.workloads)]
    if not chosen:
        parser.error(f"the workloads are {names}")
    print(table([(race, run_race(race, arguments.repeats)) for race in chosen]))


main()
