# The demo: a walker learns to walk in minutes.
preset: fast-100-labels
steps: 92_000
rounds: {pairs: 25, candidates: 40}
