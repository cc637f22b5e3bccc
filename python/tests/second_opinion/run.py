"""Compares the engines on many statements, and counts what was compared."""

import random
import re
from collections import Counter
from dataclasses import dataclass, field

from .engines import Engines
from .statements import Generator
from .syntax import shrink

ZONES = [None, None, "America/New_York", "Asia/Kolkata"]
# The lake is drawn anew after this many statements.
PER_LAKE = 100


@dataclass
class Report:
    drawn: Counter = field(default_factory=Counter)
    compared: Counter = field(default_factory=Counter)
    # The statements that failed with each message.
    errors: dict = field(default_factory=dict)
    differences: list = field(default_factory=list)

    def __str__(self):
        kinds = [
            f"{kind:24}{self.compared[kind]:7} of {count}"
            for kind, count in sorted(self.drawn.items())
        ]
        commonest = sorted(self.errors.items(), key=lambda error: -len(error[1]))[:25]
        errors = [f"{len(seen):7}, as statement {seen[0]}, {text}" for text, seen in commonest]
        return "\n".join([*kinds, "Commonest errors:", *errors, *self.differences])


def compare(folder, numbers):
    """Each number is the seed of one statement."""
    report, lakes = Report(), {}
    for number in numbers:
        seed = number // PER_LAKE
        zone = ZONES[seed % len(ZONES)]
        if seed not in lakes:
            lakes = {seed: Engines(folder / str(seed), seed, zone)}
        engines = lakes[seed]
        tree, writes = Generator(random.Random(number)).statement()
        kinds = {"all", *tree.kinds()}
        report.drawn.update(kinds)
        ours, theirs = engines.answers(tree, writes)
        for engine, error in [("here", ours), ("DuckDB", theirs)]:
            if isinstance(error, Exception):
                message = re.sub(r"[0-9]+", "N", " ".join(str(error).split()))
                report.errors.setdefault(f"{engine}: {message[:120]}", []).append(number)
        if isinstance(ours, Counter) and isinstance(theirs, Counter):
            report.compared.update(kinds)
            if ours != theirs:
                report.differences.append(
                    f"Statement {number}, in zone {zone}: {describe(tree, writes, engines)}"
                )
    return report


def describe(tree, writes, engines):
    def differs(smaller):
        ours, theirs = engines.answers(smaller, writes)
        return isinstance(ours, Counter) and isinstance(theirs, Counter) and ours != theirs

    small = shrink(tree, differs)
    ours, theirs = engines.answers(small, writes)
    only_ours, only_theirs = list((ours - theirs).items())[:3], list((theirs - ours).items())[:3]
    return f"{small.sql()}\n    only here: {only_ours}\n    only in DuckDB: {only_theirs}"
