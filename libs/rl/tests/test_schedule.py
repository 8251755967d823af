import pytest

from rollick.envs import UsageError
from rollick.rl.exploration import Schedule


@pytest.mark.parametrize(
    ("given", "values"),
    [
        (0.3, [0.3, 0.3, 0.3, 0.3]),
        ({"start": 1, "end": 0}, [1, 0.5, 0, 0]),
        ({"start": 1, "end": 0.01, "curve": "exponential"}, [1, 0.1, 0.01, 0.01]),
        ({"start": 0, "via": [[0.25, 3]], "end": 0}, [0, 2, 0, 0]),
    ],
)
def test_values_at_the_start_middle_end_and_beyond(given, values):
    schedule = Schedule.parse(given)
    assert [schedule.value(at) for at in (0, 0.5, 1, 1.5)] == pytest.approx(values)
    assert Schedule.parse(schedule.to_plain()) == schedule


@pytest.mark.parametrize(
    "given",
    [
        -1,
        True,
        float("nan"),
        {"start": 1, "end": 0, "curve": "exponential"},
        {"start": 1, "via": [[0.6, 1], [0.4, 1]]},
    ],
)
def test_impossible_schedules_are_refused(given):
    with pytest.raises(UsageError):
        Schedule.parse(given)
