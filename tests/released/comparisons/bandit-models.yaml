# Each instance and each kind of annotator.
preset: bandit
seeds: [0]
bandit: {n: [20, 80], trials: 5}
conditions:
  random: {}
  gap: {bandit.instance: gap, bandit.on_best: 0.5, bandit.stochastic: true}
  theorem-1: {feedback: rating, bandit.instance: theorem-1, bandit.noise_degree: 3}
  theorem-2: {bandit.instance: theorem-2, bandit.bias: 2}
  theorem-3: {bandit.instance: theorem-3}
  theorem-4: {bandit.instance: theorem-4}
  mixed: {mixture: {leniency: 0.5, taste: 0.2, bias_spread: 0.5, careless: 0.2}}
sweep:
  feedback: [rating, preference]
