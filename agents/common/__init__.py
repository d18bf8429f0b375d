"""Components that agents share: schedules, scaling, per-lane state and the cost model."""
