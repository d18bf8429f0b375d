"""Loading result directories and computing per-run metrics."""
