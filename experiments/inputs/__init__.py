"""Fingerprints of the code, files and environment variables that determine a run."""
