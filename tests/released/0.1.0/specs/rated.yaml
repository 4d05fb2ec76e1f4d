# Rated segments, from a teacher and from a simulated crowd.
preset: smoke
tasks: [cartpole-balance]
seeds: [0]
steps: 80
feedback: rating
rating: {bottom: 0.9}
conditions:
  oracle: {}
  crowd: {labeller: simulated-crowd, votes_per_pair: 3}
rounds: {count: 2, every: 20, pairs: 4, segment_steps: 5, candidates: 3}
episode_steps: 20
chunk_steps: 10
checkpoint_steps: 40
eval_episodes: 1
explore: {random_steps: 20, entropy_steps: 20}
sac: {width: 8, batch: 8, reset_updates: 2}
reward: {width: 8, depth: 1, batch: 4, epochs: 2}
reed: {projection: 8, bottleneck: 4, batch: 16, epochs: 1}
