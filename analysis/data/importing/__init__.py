"""Conversion of other tools' logs to result directories."""
