"""Fuses, tiles and compiles loop nests for the CPU."""
