"""Checks answers, and prints measurements and targets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from engines import Engine, Rows, Run, Store, run_in_one_process

#: Seconds. Such runs mostly wait for the added latency, and vary little.
TOO_SLOW_TO_REPEAT = 20


def same_answer(a: Rows, b: Rows, tolerance: float = 1e-9) -> bool:
    """Equal in any order. Sums of floats depend on the order of addition."""

    def same_cell(x: str, y: str) -> bool:
        try:
            return x == y or math.isclose(float(x), float(y), rel_tol=tolerance)
        except ValueError:
            return False

    def same_row(x: list[str], y: list[str]) -> bool:
        return len(x) == len(y) and all(map(same_cell, x, y))

    return len(a) == len(b) and all(map(same_row, sorted(a), sorted(b)))


@dataclass
class Series:
    """Repeats of one measurement."""

    runs: list[Run] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return median(run.seconds for run in self.runs)

    @property
    def peak_mib(self) -> float:
        return median(run.peak_mib for run in self.runs)

    def count(self, name: str) -> int:
        return round(median(run.counts.get(name, 0) for run in self.runs))

    def __str__(self) -> str:
        times = [run.seconds for run in self.runs]
        text = f"{self.seconds:8.3f} s ({min(times):.3f} to {max(times):.3f})"
        text = f"{text:<32}{self.peak_mib:6.0f} MiB"
        if self.runs[0].counts:
            text += f"{self.count('requests'):8} requests{self.count('bytes') / 1e6:9.1f} MB"
            text += f"{self.count('partitions_read'):7} partitions"
        return text


@dataclass
class Timing:
    cold: Series = field(default_factory=Series)
    warm: Series = field(default_factory=Series)


@dataclass
class Report:
    #: New processes for each measurement.
    repeats: int
    wrong: list[str] = field(default_factory=list)
    missed: list[str] = field(default_factory=list)

    def measure(
        self, label: str, engines: Sequence[Engine], store: Store, sql: str, warm_runs: int = 1
    ) -> list[Timing]:
        """Engines take turns, so that a slow spell of the machine falls on all of them."""
        timings = [Timing() for _ in engines]
        for _ in range(self.repeats):
            for engine, timing in zip(engines, timings, strict=True):
                if timing.cold.runs and timing.cold.seconds > TOO_SLOW_TO_REPEAT:
                    continue
                cold, *warm = run_in_one_process(engine, store, [sql] * (1 + warm_runs))
                timing.cold.runs.append(cold)
                timing.warm.runs.extend(warm)
        expected = timings[0].cold.runs[0].rows
        for engine, timing in zip(engines, timings, strict=True):
            for name, series in (("cold", timing.cold), ("warm", timing.warm)):
                if series.runs:
                    print(f"{label:<16}{store.name:<6}{name:<6}{engine.name:<22}{series}")
            runs = timing.cold.runs + timing.warm.runs
            self.check(f"{label}, {engine.name}", all(same_answer(r.rows, expected) for r in runs))
        return timings

    def check(self, what: str, is_right: bool) -> None:
        if not is_right:
            print(f"WRONG ANSWER: {what}")
            self.wrong.append(what)

    def at_least(self, what: str, value: float, target: float) -> None:
        self.judge(f"{what}: {value:.4g}, target at least {target:g}", value >= target)

    def at_most(self, what: str, value: float, target: float) -> None:
        self.judge(f"{what}: {value:.4g}, target at most {target:.4g}", value <= target)

    def judge(self, verdict: str, is_met: bool) -> None:
        print(f"  {'met   ' if is_met else 'MISSED'} {verdict}")
        if not is_met:
            self.missed.append(verdict)


def allowance(stock_seconds: float) -> float:
    """The most that a query may take where pruning cannot help."""
    return 1.15 * stock_seconds + 0.020
