# Ratings against comparisons on small random bandits: a start for sweeps of your own.
tasks: [bandit]
seeds: 0-3
sweep:
  feedback: [rating, preference]
