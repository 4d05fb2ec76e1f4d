# The quickstart's networks and 1,000 labels, over twice the steps and on three seeds.
preset: quickstart
seeds: 0-2
steps: 300_000
rounds: {every: 10_000}
