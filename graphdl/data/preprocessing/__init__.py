"""From tables and arrays to a model's inputs."""
