preset: fast-100-labels
rounds: {pairs: 25, candidates: 40}
