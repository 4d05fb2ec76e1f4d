# A shared start. The oracle ignores teacher.mistake_rate, and yet its shared stage is named for it.
preset: smoke
tasks: [walker-stand, walker-walk]
seeds: [0]
share_start: true
steps: 80
votes_per_pair: 5
teacher: {mistake_rate: 0.3}
conditions:
  true-reward: {labeller: none}
  oracle: {labeller: oracle}
  mistake: {labeller: mistake}
  simulated-crowd: {labeller: simulated-crowd}
rounds: {count: 2, every: 20, pairs: 8, labels: 4, segment_steps: 5, candidates: 3, pairs_from: lead}
episode_steps: 20
chunk_steps: 10
checkpoint_steps: 40
eval_episodes: 1
explore: {random_steps: 20, entropy_steps: 20}
sac: {width: 8, batch: 8, reset_updates: 2}
reward: {width: 8, depth: 1, batch: 4, epochs: 2}
reed: {projection: 8, bottleneck: 4, batch: 16, epochs: 1}
