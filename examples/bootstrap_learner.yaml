# Our ensemble against a bootstrapped one.
preset: quickstart
conditions:
  ensemble: {}
  bootstrap: {reward.learner: bootstrap_learner:BootstrapLearner}
args:
  learner: {members: 5, steps: 200}
