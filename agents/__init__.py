"""Reinforcement learning algorithms, and the networks, replay buffers and engine that they use."""
