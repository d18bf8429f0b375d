"""Trains a study with `interim_seeds` in stages, until its claims are decided."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from qablate.analysis.data.analyses import format_seed_counts, list_analyses
from qablate.analysis.formatting import format_count
from qablate.analysis.inference.claims import parse_claims
from qablate.experiments.progress import print_progress_message
from qablate.experiments.storage.result_directory import ResultDirectory
from qablate.experiments.storage.tables import format_tables
from qablate.manifest.loader import Manifest
from qablate.result_format import CURVES_FILE, RUNS_FILE


class TrainingStages:
    """Restricts `results.runs` to the runs that the next incomplete analysis needs.

    The decisions are those of `verify` on the tables of the finished runs, so they depend on
    nothing else. Construction selects the first incomplete stage, and writes nothing to the result
    directory. Unless `stop_early` is true, there is one stage with all runs.
    """

    def __init__(self, manifest: Manifest, results: ResultDirectory, stop_early: bool) -> None:
        self._manifest, self._results = manifest, results
        self._analyses = list_analyses(manifest)
        self._is_staged = stop_early and len(self._analyses) > 1
        self._planned_runs = self._required_runs = results.runs
        self._status = ""
        if self._is_staged:
            self._select_runs()
        elif stop_early and manifest.document.interim_seeds:
            seeds = format_count(len(manifest.seeds), "seed")
            cause = f"no entry is below the study's {seeds}" if manifest.claims else "no claims"
            print_progress_message(f"interim_seeds has no effect: {cause}.")

    def describe_plan(self) -> Iterator[str]:
        """Yield the lines that `--dry-run` adds."""
        if not self._is_staged:
            return
        yield f"The claims are tested at {format_seed_counts(self._analyses)}. {self._status}"
        if self._results.get_missing_runs():
            later_count = len(self._planned_runs) - len(self._results.runs)
            yield (
                "The estimate above covers the next analysis only; later ones can add up to "
                f"{format_count(later_count, 'run')}."
            )

    def advance(self, study_content: bytes) -> bool:
        """Analyze the finished stage, and return whether another one must be trained."""
        if not self._is_staged or self._results.get_missing_runs():
            return False
        written_runs = self._results.runs
        self._select_runs()
        print_progress_message(self._status)
        if self._results.get_missing_runs():
            return True
        if len(written_runs) > len(self._required_runs):
            self._archive_unused_runs(study_content)
        return False

    def _select_runs(self) -> None:
        """Finished runs of later stages are kept until it is known whether they are needed."""
        results = self._results
        results.runs = self._planned_runs
        seed_counts = self._analyze_finished_runs()
        seed_indices = {seed: index for index, seed in enumerate(self._manifest.seeds)}
        finished_runs = {run for run, _ in results.get_finished_runs()}
        self._required_runs = [
            run
            for run in self._planned_runs
            if seed_indices[run.seed] < seed_counts[run.condition.env, run.condition.arm]
        ]
        if finished_runs.issuperset(self._required_runs):
            results.runs = self._required_runs
            self._status = (
                f"The analyses are complete, with {len(results.runs):,} of "
                f"{format_count(len(self._planned_runs), 'planned run')}."
            )
        else:
            selected_runs = finished_runs.union(self._required_runs)
            results.runs = [run for run in self._planned_runs if run in selected_runs]

    def _analyze_finished_runs(self) -> dict[tuple[str, str], int]:
        """Return the required seed count by environment and arm, and update the status."""
        manifest, first_count = self._manifest, self._analyses[0].seed_count
        self._status = f"The next analysis is at {first_count:,} seeds."
        if not (finished_runs := self._results.get_finished_runs()):
            return {(env, arm.name): first_count for env in manifest.envs for arm in manifest.arms}
        # Imported here, because pandas and scipy delay the start of every other study.
        from qablate.analysis.data.study import read_study
        from qablate.analysis.inference.family import count_required_seeds, evaluate_family

        tables = format_tables(finished_runs, self._results.plan)
        hypotheses = parse_claims(manifest, manifest.claims, manifest.source)
        with TemporaryDirectory(prefix="qablate-") as temp_path:
            for name in (RUNS_FILE, CURVES_FILE):
                Path(temp_path, name).write_bytes(tables[name].encode())
            study = read_study(Path(temp_path), manifest, {})
            rows = evaluate_family(study, hypotheses, manifest.source)
        seed_counts = count_required_seeds(study, rows)
        if (next_count := max(seed_counts.values())) > first_count:
            open_count = sum(
                (row.pending_analysis or row.analysis).seed_count >= next_count for row in rows
            )
            self._status = (
                f"The next analysis is at {next_count:,} seeds, for {open_count:,} undecided of "
                f"{format_count(len(rows), 'verdict')}."
            )
        return seed_counts

    def _archive_unused_runs(self, study_content: bytes) -> None:
        """Reopen the directory with the required runs only. The others stay in work/."""
        results = ResultDirectory(self._results.path, self._results.plan)
        required = {(run.condition, run.seed) for run in self._required_runs}
        results.runs = [run for run in results.runs if (run.condition, run.seed) in required]
        results.open(study_content)
