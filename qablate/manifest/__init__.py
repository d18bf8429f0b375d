"""Parsing, merging and validation of manifests."""
