# Killed between its two rounds, so that going on needs the stored critics and optimisers.
preset: smoke
tasks: [cartpole-balance]
seeds: 0-1
steps: 100
rounds: {count: 2, every: 20, pairs: 4, segment_steps: 5, candidates: 3}
episode_steps: 20
chunk_steps: 10
checkpoint_steps: 40
eval_episodes: 1
explore: {random_steps: 20, entropy_steps: 20}
sac: {width: 8, batch: 8, reset_updates: 2}
reward: {width: 8, depth: 1, batch: 4, epochs: 2}
reed: {projection: 8, bottleneck: 4, batch: 16, epochs: 1}
