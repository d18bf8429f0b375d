"""Result directories, checkpoints and weights."""
