"""Statistics, verdicts, figures and reports, computed from result directories."""
