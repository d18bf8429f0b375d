"""Probes: measurements of an agent at evaluation points, which do not affect its training."""
