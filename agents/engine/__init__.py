"""Runs a function written for one lane on every lane of a stack."""
