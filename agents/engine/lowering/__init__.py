"""Translates ATen operations into the loop nests of `compiler`."""
