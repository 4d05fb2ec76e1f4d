# The study's Table 3: one round of votes, from which each condition picks 100 pairs by agreement.
preset: paper-table2
conditions:
  true-reward: {labeller: none}
  highest: {rounds.pick: highest-agreement}
  random: {}
  lowest: {rounds.pick: lowest-agreement}
