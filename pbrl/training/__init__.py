"""The training loop, and the rollouts that feed it. It imports the folders before it."""
