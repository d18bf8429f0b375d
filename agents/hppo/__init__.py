"""H-PPO (Fan et al. 2019)."""
