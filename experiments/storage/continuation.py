"""Finds the finished runs whose final checkpoints a larger budget can continue from."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from qablate.analysis.formatting import format_count
from qablate.archive import format_names
from qablate.curve_metrics import compute_schedule
from qablate.experiments.inputs.fingerprint import compute_settings_digest
from qablate.experiments.plan import Condition, Lineage, Run, SharedRunConfig
from qablate.experiments.progress import print_progress_message
from qablate.experiments.storage.reuse import InputValidator
from qablate.experiments.storage.run_files import RunResult, read_result
from qablate.experiments.storage.training_settings import select_unscheduled_settings
from qablate.manifest.schema import Evaluation
from qablate.result_format import FINAL_CHECKPOINT_FILE, RUNS_DIRECTORY


def find_continued_runs(
    path: Path, missing_runs: Sequence[Run], run_config: SharedRunConfig, inputs: InputValidator
) -> dict[Run, Run]:
    """Map each run that can be continued to a copy whose `source` is its longest stored prefix.

    Print why a run cannot continue from a shorter one with the same agent and environment.
    """
    candidates = defaultdict(list)
    pattern = f"{RUNS_DIRECTORY}/*/*/{FINAL_CHECKPOINT_FILE}"
    will_train = missing_runs and not run_config.is_reevaluation
    for checkpoint_path in sorted(path.glob(pattern)) if will_train else ():
        source = checkpoint_path.parent
        if (result := read_result(source)) and result.final["status"] == "done":
            candidates[_compute_setup_digest(result.lineage), source.name].append((source, result))

    continued_runs, restart_counts = {}, Counter[str]()
    for run in missing_runs if candidates else ():
        condition, budget = run.condition, run.condition.setup.budget
        prefixes, mismatches = [], []
        for source, result in candidates[_compute_setup_digest(condition.lineage), str(run.seed)]:
            amount = result.lineage["training_settings"][f"budget.{budget.unit}"]
            if amount and amount < budget.amount and inputs.are_current(condition, result.inputs):
                if mismatch := _describe_mismatch(result, condition, run_config.evaluation):
                    mismatches.append((amount, mismatch))
                else:
                    prefixes.append((amount, source))
        if prefixes:
            amount, source = max(prefixes)
            continued_runs[run] = replace(run, source=source, source_amount=amount)
        elif mismatches:
            restart_counts[max(mismatches)[1]] += 1
    for mismatch, run_count in restart_counts.items():
        runs = format_count(run_count, "run")
        print_progress_message(f"Not continuing {runs} from kept checkpoints, which {mismatch}.")
    return continued_runs


def _compute_setup_digest(lineage: Lineage) -> str:
    return compute_settings_digest(select_unscheduled_settings(lineage["training_settings"]))


def _describe_mismatch(
    stored: RunResult, condition: Condition, evaluation: Evaluation
) -> str | None:
    """Return why `stored` is not a prefix of a run of `condition`, or None if it is one.

    A final checkpoint contains the curve without its last point. Those points must be exactly the
    new schedule's points before the end of the stored budget.
    """
    old, new, budget = stored.lineage, condition.lineage, condition.setup.budget
    if changed_columns := dict(old["column_settings"].items() ^ new["column_settings"].items()):
        return (
            f"were trained with other columns ({format_names(sorted(changed_columns))}); continue "
            "with the original columns, and then add the others with qablate evaluate"
        )
    if (episodes := old["training_settings"]["evaluation.episodes"]) != evaluation.episodes:
        return f"were evaluated on {episodes:,} episodes; set evaluation.episodes to that count"
    if old["continuation_fingerprint"] != new["continuation_fingerprint"]:
        return "were trained with other code, library versions or mode"
    *points, amount = stored.curve["step" if budget.steps else "episode"]
    schedule = compute_schedule(budget.amount, evaluation.points, evaluation.every)
    if points != [point for point in schedule if point < amount]:
        interval = f"{[*points, amount][0]:,} {budget.unit}"
        return f"were evaluated every {interval}; set evaluation.every to that interval"
    return None


def describe_continuation(missing_runs: Sequence[Run]) -> Iterator[str]:
    """Yield a line per budget unit on the runs that continue from a final checkpoint."""
    for unit in ("steps", "episodes"):
        runs = [r for r in missing_runs if r.source and r.condition.setup.budget.unit == unit]
        if runs:
            total = sum(run.condition.setup.budget.amount for run in runs)
            remaining = total - sum(run.source_amount for run in runs)
            yield (
                f"Continuing {format_count(len(runs), 'run')} from kept checkpoints: "
                f"{remaining:,} of {total:,} {unit} remain."
            )
