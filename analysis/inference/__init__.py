"""Hypothesis tests, contrasts and verdicts."""
