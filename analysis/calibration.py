"""Measures the error rates of verdicts on simulated scores, and tabulates them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from qablate.analysis.inference import simulated_claims, simulated_interim
from qablate.analysis.inference.simulated_claims import LARGE_FAMILY_SIZE, TrialRows, Trials
from qablate.analysis.inference.simulated_scores import FAMILY_SIZE, Simulation
from qablate.analysis.inference.statistics import ALPHA
from qablate.analysis.reporting.markup import Table
from qablate.result_format import Array

SEED_COUNTS = (5, 10, 20, 30, 100)  # one table column each
INTERIM_DESIGNS = ((5, 10, 20), (10, 20, 40), (10, 20, 30, 40))  # the seed counts of the analyses
CHUNK_SIZE = 250  # studies simulated at once, which limits memory use


class Section(NamedTuple):
    """One table of the calibration."""

    simulate: Callable[[Simulation], TrialRows]
    title: str
    caption: str
    is_checked: bool = False  # a rate that exceeds ALPHA fails the calibration


class Rate(NamedTuple):
    value: float
    trial_count: int

    @property
    def exceeds_alpha(self) -> bool:
        """Whether `value` is more than three standard errors above ALPHA."""
        return self.value > ALPHA + 3 * (ALPHA * (1 - ALPHA) / self.trial_count) ** 0.5


type RowKey = tuple[str, str]
"""A claim and a description of its scores."""

type Design = tuple[int, ...]
"""The seed counts of a study's analyses."""

type RateColumn = dict[RowKey, list[Rate]]

SECTIONS = (
    Section(
        simulated_claims.simulate_comparisons,
        "False positives in comparisons",
        f"Percent, for one claim / for any of {FAMILY_SIZE} / for any of {LARGE_FAMILY_SIZE}.",
        is_checked=True,
    ),
    Section(
        simulated_claims.simulate_exact_claims,
        "False positives for thresholds, published scores, equivalence and diverged runs",
        "Percent, for one claim.",
        is_checked=True,
    ),
    Section(
        simulated_claims.simulate_violated_assumption,
        "False positives when a comparison's assumption is violated",
        "Percent, for one claim.",
    ),
    Section(
        simulated_claims.simulate_power,
        "Power",
        f"Percent, for one claim on its own / among {FAMILY_SIZE}.",
    ),
    Section(
        simulated_claims.simulate_coverage,
        "Coverage of the 95% interval",
        "Percent of intervals that contain the true value.",
    ),
)
INTERIM_SECTIONS = (
    Section(
        simulated_interim.simulate_comparisons,
        "False positives in comparisons with interim analyses",
        f"Percent in either direction, for one claim / for any of {FAMILY_SIZE}.",
        is_checked=True,
    ),
    Section(
        simulated_claims.simulate_exact_claims,
        "False positives for other claims with interim analyses",
        "Percent, for one claim.",
        is_checked=True,
    ),
    Section(
        simulated_claims.simulate_violated_assumption,
        "False positives with interim analyses when a comparison's assumption is violated",
        "Percent, for one claim.",
    ),
    Section(
        simulated_interim.simulate_savings,
        "Power and seeds with interim analyses",
        "Percent of true claims supported / percent of the seeds that a claim uses.",
    ),
    Section(
        simulated_interim.simulate_estimates,
        "Estimates where a claim stops",
        "Percent of intervals that contain the true value / bias in percent of one sd.",
    ),
)


def run_calibration(studies: int = 5000, seed: int = 0) -> tuple[list[Table], bool]:
    """Simulate `studies` studies per table cell.

    Return a table per section, and whether every checked rate is at most ALPHA within sampling
    error.
    """
    fixed_designs = [(seed_count,) for seed_count in SEED_COUNTS]
    tables, passed = [], True
    for sections, designs in [(SECTIONS, fixed_designs), (INTERIM_SECTIONS, INTERIM_DESIGNS)]:
        measurements = [_measure_rates(sections, design, studies, seed) for design in designs]
        for section, *columns in zip(sections, *measurements, strict=True):
            tables.append(_create_table(section, designs, columns))
            rates = [rate for column in columns for cell in column.values() for rate in cell]
            if section.is_checked and any(rate.exceeds_alpha for rate in rates):
                passed = False
    return tables, passed


def _measure_rates(
    sections: Sequence[Section], design: Design, study_count: int, seed: int
) -> list[RateColumn]:
    """Return the column for `design` of each section."""
    rng = np.random.default_rng([seed, *design])
    chunks_by_section: list[dict[RowKey, list[Sequence[Trials | Array]]]] = [{} for _ in sections]
    for start in range(0, study_count, CHUNK_SIZE):
        simulation = Simulation(design[-1], min(CHUNK_SIZE, study_count - start), rng, design[:-1])
        for section, chunks_by_row in zip(sections, chunks_by_section, strict=True):
            for claim, description, trials in section.simulate(simulation):
                chunks_by_row.setdefault((claim, description), []).append(trials)
    return [
        {key: list(map(_compute_rate, zip(*chunks, strict=True))) for key, chunks in rows.items()}
        for rows in chunks_by_section
    ]


def _compute_rate(chunks: Sequence[Trials | Array]) -> Rate:
    """Return the rate over all `chunks`, in the direction in which it is highest."""
    trials = np.concatenate(chunks, -1)
    return Rate(float(trials.mean(-1).max()), trials.shape[-1])


def _create_table(
    section: Section, designs: Sequence[Design], columns: Sequence[RateColumn]
) -> Table:
    def format_cell(rates: list[Rate]) -> str:
        return " / ".join(f"{100 * rate.value:.1f}" for rate in rates)

    header = ["Claim", "Scores", *(f"n = {', '.join(map(str, design))}" for design in designs)]
    rows = [[*key, *(format_cell(column[key]) for column in columns)] for key in columns[0]]
    name = section.simulate.__name__
    return Table(name, section.title, section.caption, header, rows, text_column_count=2)
