# SAC and PPO on discrete actions, from 500 preferences and from the task's reward.
preset: quickstart
tasks: [chase:Chase]
seeds: 0-4
episode_steps: 50
action_repeat: 1
eval_episodes: 100
explore: {random_steps: 2000, entropy_steps: 0}
sac: {width: 64, batch: 64, discount: 0.9, discrete_entropy: 0.3}
ppo: {rollout_steps: 1000, batch: 100, lr: 1e-3, discount: 0.9}
rounds: {count: 10, pairs: 50, segment_steps: 10}
reward: {width: 64, epochs: 50}
conditions:
  sac: {steps: 14_000, rounds.every: 1000}
  ppo: {steps: 42_000, rounds.every: 3000, agent: ppo}
sweep:
  labeller: [none, oracle]
