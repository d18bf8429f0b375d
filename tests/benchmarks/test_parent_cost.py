"""The CPU time that the parent process spends per run, by the size of the study."""

import time

import qablate
from qablate.experiments.execution import local_pool
from qablate.result_format import RESULT_FILE
from tests.experiments.studies import BASE_MANIFEST


def measure_parent_seconds(run_count, directory, monkeypatch):
    """Each run copies a trained result, in a worker thread whose time is not counted."""
    options = {"workers": 0, "eager": True, "analyse": False}
    template = qablate.run(BASE_MANIFEST, directory / "template", **options)
    content = next(template.rglob(RESULT_FILE)).read_bytes()

    def copy_results(runs, run_config, channel):
        for run in runs:
            run.directory.mkdir(parents=True)
            (run.directory / RESULT_FILE).write_bytes(content)

    with monkeypatch.context() as patch:
        patch.setattr(local_pool, "train_stack", copy_results)
        start_time = time.thread_time()
        qablate.run(BASE_MANIFEST, directory / str(run_count), seeds=run_count, **options)
        return (time.thread_time() - start_time) / run_count


def test_parent_cost_per_run(benchmark, record_metric, tmp_path, monkeypatch):
    small = measure_parent_seconds(4_000, tmp_path, monkeypatch)
    large = benchmark.pedantic(measure_parent_seconds, (100_000, tmp_path, monkeypatch), rounds=1)
    record_metric("the parent's CPU time per run at 4,000 runs, ms", 1e3 * small)
    record_metric("  at 100,000 runs, relative to that", large / small, "<= 1.25")
