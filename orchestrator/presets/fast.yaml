# The demo: the agent and the learner of `fast-100-labels`, with 500 labels.
preset: fast-100-labels
rounds: {pairs: 25, candidates: 40}
