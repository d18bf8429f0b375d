"""Third-party Gymnasium environments as a `BatchedEnv`."""
