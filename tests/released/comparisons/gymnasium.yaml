# A Gymnasium task, with a checkpoint after the last round.
preset: smoke
tasks: ["gym:Pendulum-v1"]
seeds: [1]
steps: 140
conditions:
  true-reward: {labeller: none}
  oracle: {}
  repeated: {action_repeat: 2, rounds.segment_steps: 6}
  rated: {feedback: rating, rating.bottom: -16, rating.top: 0}
rounds: {count: 2, every: 20, pairs: 4, segment_steps: 5, candidates: 3}
episode_steps: 20
chunk_steps: 10
checkpoint_steps: 40
eval_episodes: 1
explore: {random_steps: 20, entropy_steps: 20}
sac: {width: 8, batch: 8, reset_updates: 2}
reward: {width: 8, depth: 1, batch: 4, epochs: 2}
reed: {projection: 8, bottleneck: 4, batch: 16, epochs: 1}
