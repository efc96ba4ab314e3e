"""Hyperparameter sweeps: many trainings of one model with different settings, ranked on the same held-out rows."""
