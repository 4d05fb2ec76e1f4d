# One person teaches the walker with 100 answers. It trains while they look at the next pairs.
preset: fast-100-labels
seeds: [0]
labeller: human
steps: 100_000
rounds: {lag: 1}
