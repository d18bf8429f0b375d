"""Batched environments: numba simulators, and an adapter for third-party Gymnasium environments."""
