"""Validation of a manifest, and partitioning of its runs into stacks."""
