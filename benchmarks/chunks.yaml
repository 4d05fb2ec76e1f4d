# Does collecting in chunks learn as well as alternating at every step?
#   pbrl run benchmarks/chunks.yaml
preset: quickstart
tasks: [cartpole-swingup]
seeds: 0-5
steps: 60_000
explore: {random_steps: 2000, entropy_steps: 2000}
rounds: {count: 8, every: 5000}
conditions:
  chunk-1: {chunk_steps: 1}
  chunk-50: {chunk_steps: 50}
  chunk-100: {chunk_steps: 100}
