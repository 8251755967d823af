"""How often a player may be started again."""

from dataclasses import dataclass, field


@dataclass
class Restarts:
    """One player's allowance: ``most`` in all, and ``rate`` within ``period`` seconds.

    A limit of -1 is none.
    """

    most: int
    rate: int
    period: float
    times: list[float] = field(default_factory=list)

    def spend(self, now: float) -> bool:
        """Count a restart, unless it would be one too many."""
        recent = sum(now - one < self.period for one in self.times)
        if 0 <= self.most <= len(self.times) or (self.period >= 0 and 0 <= self.rate <= recent):
            return False
        self.times.append(now)
        return True
