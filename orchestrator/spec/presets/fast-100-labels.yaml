# One recipe for 100 labels on any task. Set only `tasks`, `steps` and `rounds.pairs`.
# It has small normalised networks, the Bayesian learner and informative queries.
tasks: [walker-walk]
seeds: 0-1
steps: 120_000
chunk_steps: 200
explore: {random_steps: 2000, correlation: 0.9, entropy_steps: 4000}
sac:
  width: 96
  critics: 1
  n_step: 2
  layer_norm_all: true
  standardise: true
  lr: 4e-3
  target_rate: 0.04
  target_entropy: -0.5
  entropy_decline: 1.5
rounds: {pairs: 5, recent_episodes: 100, recency: 2, query: information, candidates: 200, optimism: 0.5}
reward: {learner: bayesian}
