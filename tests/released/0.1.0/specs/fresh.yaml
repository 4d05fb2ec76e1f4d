# This one is not frozen. Its runs give the names of the metrics that new stages log.
preset: smoke
tasks: [cartpole-balance]
seeds: [0]
steps: 80
labeller: simulated-crowd
votes_per_pair: 5
rating: {bottom: 0.9}
sweep:
  feedback: [preference, rating]
rounds: {count: 2, every: 20, pairs: 8, segment_steps: 5, candidates: 3}
episode_steps: 20
chunk_steps: 10
checkpoint_steps: 40
eval_episodes: 1
explore: {random_steps: 20, entropy_steps: 20}
sac: {width: 8, batch: 8, reset_updates: 2}
reward: {width: 8, depth: 1, batch: 4, epochs: 2}
reed: {projection: 8, bottleneck: 4, batch: 16, epochs: 1}
