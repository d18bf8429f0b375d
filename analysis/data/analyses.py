"""The planned analyses of a study: one per entry of `interim_seeds`, and the final one."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from qablate.manifest.loader import Manifest


class Analysis(NamedTuple):
    """A test of the undecided claims on the first `seed_count` seeds of the manifest."""

    number: int  # 1-based
    seed_count: int
    alpha_fraction: float  # of the significance level; the fractions of a study sum to 1


def plan_analyses(interim_seeds: Iterable[int], seed_count: int) -> list[Analysis]:
    """Divide the significance level among the analyses, in proportion to the seeds that each adds.

    Entries of `interim_seeds` that are not below `seed_count` are ignored.
    """
    counts = sorted({0, seed_count, *(count for count in interim_seeds if count < seed_count)})
    return [
        Analysis(number, count, (count - previous) / seed_count)
        for number, (previous, count) in enumerate(pairwise(counts), 1)
    ]


def list_analyses(manifest: Manifest) -> list[Analysis]:
    """Return the analyses of `manifest`. Without claims, it has no interim analysis."""
    interim_seeds = manifest.document.interim_seeds if manifest.claims else []
    return plan_analyses(interim_seeds, len(manifest.seeds))


def format_seed_counts(analyses: Iterable[Analysis]) -> str:
    """Return text such as `10, 20 and 40 seeds`."""
    *counts, last = (f"{analysis.seed_count:,}" for analysis in analyses)
    return f"{', '.join(counts)} and {last} seeds" if counts else f"{last} seeds"
