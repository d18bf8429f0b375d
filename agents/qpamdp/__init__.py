"""Q-PAMDP (Masson et al. 2016)."""
