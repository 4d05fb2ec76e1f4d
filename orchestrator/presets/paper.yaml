# The settings of Metcalf et al. (2024). Those not given here are the defaults, which are theirs.
tasks: [walker-stand, walker-walk, walker-run]
seeds: 0-9
chunk_steps: 1
rounds: {pairs: 200, labels: 100}
conditions:
  true-reward: {labeller: none}
  oracle: {labeller: oracle}
