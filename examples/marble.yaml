# Learning from pictures, with 200 preferences and with the task's reward.
tasks: [marble:Marble]
seeds: 3-5
agent: drq
steps: 12_000
episode_steps: 30
action_repeat: 1
eval_episodes: 100
explore: {random_steps: 1500, correlation: 0.7, entropy_steps: 0}
pixels: {frames: 2, layers: 2, channels: 16}
drq: {width: 64, batch: 64, discount: 0.9, shift: 1, noise_steps: 4000}
rounds: {count: 10, pairs: 20, segment_steps: 3, recency: 2}
reward: {width: 32, depth: 1, batch: 16}
conditions:
  oracle: {}
  true-reward: {labeller: none}
