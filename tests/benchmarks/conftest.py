"""Collects the metrics that the benchmarks record, and prints them with their targets."""

import operator

import pytest

COMPARISONS = {">=": operator.ge, "<=": operator.le}
_metrics = []


@pytest.fixture
def record_metric(benchmark):
    """record_metric(label, value, ">= 3"). A missed target fails the session, not the test."""

    def record_metric(label, value, target=""):
        benchmark.extra_info[label] = value
        symbol, _, bound = target.partition(" ")
        is_met = COMPARISONS[symbol](value, float(bound)) if target else None
        _metrics.append((label, value, target, {None: "", True: "met", False: "MISSED"}[is_met]))

    return record_metric


def pytest_sessionfinish(session):
    if session.exitstatus == pytest.ExitCode.OK and any(row[-1] == "MISSED" for row in _metrics):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("metrics and targets")
    for label, value, target, status in _metrics:
        terminalreporter.line(f"{label:<72} {value:>9.3g}  {target:<8} {status}")
