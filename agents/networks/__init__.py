"""Networks, critics and optimizers as pure functions of their weights."""
