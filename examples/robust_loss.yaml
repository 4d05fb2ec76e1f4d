# The usual loss against three strengths of a robust one, under a teacher who errs on a fifth.
preset: quickstart
labeller: mistake
teacher: {mistake_rate: 0.2}
conditions:
  usual: {}
  robust: {reward.loss: robust_loss:robust_loss}
sweep:
  args.loss.beta: [0.1, 0.3, 1]
