"""Synthetic studies, and comparisons of agents."""
