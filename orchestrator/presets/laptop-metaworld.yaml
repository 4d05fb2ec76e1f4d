# A robot arm learns to open a window from 1,000 oracle labels, beside the task's reward, on a CPU.
tasks: [metaworld-window-open]
seeds: 0-2
conditions:
  oracle: {}
  true-reward: {labeller: none}
steps: 200_000
episode_steps: 200
action_repeat: 4
chunk_steps: 200
eval_every: 20_000
eval_episodes: 20
explore: {random_steps: 4000, entropy_steps: 8000}
sac:
  width: 128
  layer_norm: true
  batch: 128
  lr: 1e-3
  discount: 0.95
  target_rate: 0.01
  target_every: 1
  policy_every: 2
  temperature_lr: 1e-3
rounds: {count: 25, every: 6000, pairs: 40, segment_steps: 20, recent_episodes: 60}
reward: {width: 128, depth: 2, standardise: true, lr: 1e-3, batch: 50, epochs: 30}
reed: {objective: none}
