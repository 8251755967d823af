"""Unity's stats, summed up as they come so that they take no more room over time."""

from rollick.envs.unity._channels import STATS_ID, StatsAggregationMethod, read_stat
from rollick.envs.unity._side_channel import IncomingMessage, SideChannel


class Totals:
    """The stats of all the players."""

    def __init__(self) -> None:
        self.methods: dict[str, StatsAggregationMethod] = {}
        self._sums: dict[str, tuple[float, int]] = {}

    def add(self, key: str, value: float, method: StatsAggregationMethod) -> None:
        """Take in one value."""
        self.methods[key] = method
        total, count = self._sums.get(key, (0.0, 0))
        if method is StatsAggregationMethod.MOST_RECENT:
            total, count = 0.0, 0
        self._sums[key] = total + value, 1 if method is StatsAggregationMethod.SUM else count + 1

    def take(self) -> dict[str, float]:
        """Return a figure for each key, and start again."""
        sums, self._sums = self._sums, {}
        return {key: total / count for key, (total, count) in sums.items()}


class TotalsChannel(SideChannel):
    """Adds one player's stats to the totals. Only the first has a say in what is most recent."""

    def __init__(self, totals: Totals, is_first: bool) -> None:
        super().__init__(STATS_ID)
        self._totals, self._is_first = totals, is_first

    def on_message_received(self, msg: IncomingMessage) -> None:
        key, value, method = read_stat(msg)
        if self._is_first or method is not StatsAggregationMethod.MOST_RECENT:
            self._totals.add(key, value, method)
