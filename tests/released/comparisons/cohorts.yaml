# A shared start, and seeds that share their rounds.
preset: smoke
tasks: [walker-stand, walker-walk]
seeds: 0-1
share_start: true
steps: 80
votes_per_pair: 5
conditions:
  lead: {labeller: simulated-crowd, rounds.pick: highest-agreement}
  matched: {rounds.match: lead}
  all: {rounds.pairs_from: all}
rounds: {count: 2, every: 20, pairs: 8, labels: 4, segment_steps: 5, candidates: 3, pairs_from: lead}
episode_steps: 20
chunk_steps: 10
checkpoint_steps: 40
eval_episodes: 1
explore: {random_steps: 20, entropy_steps: 20}
sac: {width: 8, batch: 8, reset_updates: 2}
reward: {width: 8, depth: 1, batch: 4, epochs: 2}
reed: {projection: 8, bottleneck: 4, batch: 16, epochs: 1}
