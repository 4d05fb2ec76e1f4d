# The demo: a walker learns to walk in minutes.
preset: fast-100-labels
rounds: {pairs: 25, candidates: 40}
