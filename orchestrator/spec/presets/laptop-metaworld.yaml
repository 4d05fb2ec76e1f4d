# A robot arm learns to open a window, from labels and from the task's reward.
preset: fast-100-labels
tasks: [metaworld-window-open]
seeds: 0-2
conditions:
  oracle: {}
  true-reward: {labeller: none}
steps: 70_000
eval_episodes: 20
rounds: {pairs: 20, candidates: 50}
