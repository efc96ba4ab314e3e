"""Helpers that know nothing of models: files, signals, memory and wording."""
