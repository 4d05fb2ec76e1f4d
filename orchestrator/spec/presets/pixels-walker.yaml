# PEBBLE on DrQ-v2 from the walker's camera, with 200 labels. It needs a GPU, and has not been run.
# The agent's values are DrQ-v2's for this task, and the budget is that of SURF and QPA.
tasks: [walker-walk]
seeds: 0-4
agent: drq
observation: pixels
steps: 1_000_000
chunk_steps: 2
eval_every: 20_000
rollout: {workers: 1}
explore: {random_steps: 4000, entropy_steps: 6000}
pixels: {camera: side}
drq: {width: 1024, batch: 512, lr: 1e-4, discount: 0.99, n_step: 1, target_rate: 0.01, noise_steps: 200_000}
rounds: {count: 20, every: 30_000, pairs: 10}
reward: {width: 256, depth: 3, lr: 3e-4, batch: 16, epochs: 50}
