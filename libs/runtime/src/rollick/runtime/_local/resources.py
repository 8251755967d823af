"""What the machine has, and how much of it is in use."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from rollick.runtime._options import UNITS

Demand: TypeAlias = tuple[tuple[str, int], ...]


class Resources:
    """Counts of units by name. GPUs are also counted one by one, since a call gets certain ones."""

    def __init__(self, amounts: Mapping[str, float], gpus: Sequence[str]) -> None:
        self._total = {name: round(n * UNITS) for name, n in {**amounts, "GPU": len(gpus)}.items()}
        self._free = dict(self._total)
        self._gpus = dict.fromkeys(gpus, UNITS)

    def shortfall(self, demand: Demand) -> str | None:
        """Say what the machine could never provide, if anything."""
        for name, units in demand:
            if units > (total := self._total.get(name, 0)):
                return f"needs {units / UNITS:g} {name}, but the runtime has {total / UNITS:g}"
        return None

    def fits(self, demand: Demand) -> bool:
        """Tell whether a demand can be met now."""
        for name, units in demand:
            if units > self._free[name] or (name == "GPU" and not self._choose_gpus(units)):
                return False
        return True

    def take(self, demand: Demand) -> list[str]:
        """Meet a demand that fits, and return the GPUs that it gets."""
        gpus = []
        for name, units in demand:
            self._free[name] -= units
            if name == "GPU":
                gpus = self._choose_gpus(units)
                for gpu in gpus:
                    self._gpus[gpu] -= units // len(gpus)
        return gpus

    def give_back(self, demand: Demand, gpus: Sequence[str]) -> None:
        """Undo :meth:`take`."""
        for name, units in demand:
            self._free[name] += units
            for gpu in gpus if name == "GPU" else ():
                self._gpus[gpu] += units // len(gpus)

    def describe(self, available: bool) -> dict[str, float]:
        """Return the free or the total amounts that are above zero."""
        counts = self._free if available else self._total
        return {name: units / UNITS for name, units in counts.items() if units > 0}

    def _choose_gpus(self, units: int) -> list[str]:
        count, each = max(units // UNITS, 1), min(units, UNITS)
        # The fullest that will do, to keep whole GPUs free.
        roomy = sorted(
            (gpu for gpu in self._gpus if self._gpus[gpu] >= each), key=self._gpus.__getitem__
        )
        return roomy[:count] if len(roomy) >= count else []
