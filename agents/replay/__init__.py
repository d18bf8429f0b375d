"""Replay buffers with uniform, contiguous or prioritized sampling."""
