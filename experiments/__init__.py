"""Plans, trains and stores the runs of a manifest."""
