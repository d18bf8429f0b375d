"""Ranks the trials of a search, and then its finalists."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qablate.analysis.data.metrics import compute_compared_scores
from qablate.analysis.data.study import Study
from qablate.analysis.expressions import Metric
from qablate.analysis.formatting import format_count
from qablate.errors import InputError
from qablate.experiments.planning.search import Trial
from qablate.experiments.planning.trial_manifest import format_finalist_name, format_trial_name
from qablate.result_format import Array


class Objective(NamedTuple):
    metric: Metric
    sign: int  # 1 to maximize the metric, or -1 to minimize it


class Candidate(NamedTuple):
    """A trial, with the scores of its runs so far."""

    number: int  # 1-based
    settings: Trial
    scores: Array
    diverged_count: int


class Ranking(NamedTuple):
    candidates: list[Candidate]  # the eligible trials, best first
    diverged_count: int  # over all trials
    run_count: int


def rank_trials(
    results: Study, env: str, arm: str, trials: list[Trial], objective: Objective
) -> Ranking:
    """Rank the `trials` of `arm` on `env`. Raises InputError if none is eligible."""
    candidates = {
        format_trial_name(arm, number): Candidate(number, trial, np.empty(0), 0)
        for number, trial in enumerate(trials, 1)
    }
    return _rank_candidates(results, env, arm, candidates, objective)


def rerank_finalists(
    results: Study, env: str, arm: str, finalists: list[Candidate], objective: Objective
) -> list[Candidate]:
    """Rank `finalists` by their runs in the search and in `results` together."""
    candidates = {format_finalist_name(arm, rank): c for rank, c in enumerate(finalists, 1)}
    return _rank_candidates(results, env, arm, candidates, objective).candidates


def _rank_candidates(
    results: Study, env: str, arm: str, candidates: dict[str, Candidate], objective: Objective
) -> Ranking:
    """Ties go to fewer diverged runs, and then to the earlier trial."""
    diverged = np.concatenate([results.get_runs(env, name)["diverged"] for name in candidates])
    eligible = sorted(
        _add_scores(results, env, candidates, objective.metric),
        key=lambda c: (-objective.sign * c.scores.mean(), c.diverged_count, c.number),
    )
    if not eligible:
        raise InputError(
            f"no trial of {arm} on {env} has a value of {objective.metric.column} for each of its "
            f"runs ({format_count(int(diverged.sum()), 'run')} diverged); change tune.space or "
            f"tune.metric. The trials are kept in {results.path}"
        )
    return Ranking(eligible, int(diverged.sum()), len(diverged))


def _add_scores(
    results: Study, env: str, candidates: dict[str, Candidate], metric: Metric
) -> Iterator[Candidate]:
    """Yield the eligible `candidates`, which are by arm name, with their runs in `results`."""
    for name, scores in compute_compared_scores(
        results, env, list(candidates), metric
    ).values.items():
        candidate, diverged = candidates[name], results.get_runs(env, name)["diverged"]
        if np.isfinite(scores.mean()) and not diverged.all():
            yield candidate._replace(
                scores=np.concatenate([candidate.scores, scores]),
                diverged_count=candidate.diverged_count + int(diverged.sum()),
            )
