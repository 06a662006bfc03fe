"""One line of the table."""

import math
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Row:
    work: str
    result: str
    baseline: str
    figure: float  # what the target is about
    unit: str
    target: float | None = None
    at_least: bool = False

    @property
    def shown(self):
        return f"{self.figure:.2f} {self.unit}" if math.isfinite(self.figure) else "cut short"

    @property
    def goal(self):
        if self.target is None:
            return ""
        return f"at {'least' if self.at_least else 'most'} {self.target:g} {self.unit}"

    @property
    def verdict(self):
        if self.target is None:
            return ""
        over = self.target / self.figure if self.at_least else self.figure / self.target
        return "met" if over <= 1 else "tie" if over <= 1.1 else "MISSED"


def relative(work, samples, name, baseline, target):
    took, base = median(samples), median(baseline)
    return Row(
        work, f"{took * 1e3:.2f} ms", f"{name} = {base * 1e3:.2f} ms", took / base, name, target
    )
