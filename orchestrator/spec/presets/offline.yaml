# Label stored episodes, and learn a reward and a policy from them with no simulator.
# Set `data`. With `tasks`, the policy is also evaluated in that simulator.
data: episodes.parquet
tasks: [data]
seeds: 0
agent: iql
steps: 20_000
action_repeat: 1
eval_every: 5000
rounds: {count: 10, pairs: 10, recent_episodes: 100, query: information, candidates: 100, optimism: 0.5}
reward: {learner: bayesian}
