# A bandit sweep, killed part of the way.
preset: bandit
seeds: [0]
bandit: {n: [20, 40, 80], trials: 3}
sweep:
  bandit.instance: [gap, theorem-4]
  feedback: [rating, preference]
