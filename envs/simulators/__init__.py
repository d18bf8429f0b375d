"""Environments written as numba kernels, and their Gymnasium interface."""
