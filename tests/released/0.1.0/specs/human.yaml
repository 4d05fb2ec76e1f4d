# Its first round is sealed, and its second has half of its votes. A script gave them.
preset: smoke
tasks: [walker-walk]
seeds: [0]
steps: 80
labeller: human
votes_per_pair: 3
page: {clip_size: 32, check_every: 0}
rounds: {count: 2, every: 20, pairs: 4, segment_steps: 5, candidates: 3}
episode_steps: 20
chunk_steps: 10
checkpoint_steps: 40
eval_episodes: 1
explore: {random_steps: 20, entropy_steps: 20}
sac: {width: 8, batch: 8, reset_updates: 2}
reward: {width: 8, depth: 1, batch: 4, epochs: 2}
reed: {projection: 8, bottleneck: 4, batch: 16, epochs: 1}
