# Each teacher, kind of feedback, query, objective and switch, with values that make it matter.
preset: smoke
tasks: [walker-walk]
seeds: [0]
steps: 80
votes_per_pair: 5
rating: {top: 0.23}
teacher: {mistake_rate: 0.3, discount: 0.1}
conditions:
  true-reward: {labeller: none}
  oracle: {}
  noisy: {labeller: noisy}
  mistake: {labeller: mistake}
  myopic: {labeller: myopic}
  skip: {labeller: skip, teacher.threshold: 1.05}
  equal: {labeller: equal, teacher.threshold: 0.5}
  biased: {labeller: biased, teacher.rationality: 30}
  rated-oracle: {feedback: rating}
  rated-noisy: {feedback: rating, labeller: noisy, teacher.noise: 0.2, teacher.noise_degree: 3}
  rated-biased: {feedback: rating, labeller: biased}
  rated-crowd: {feedback: rating, labeller: simulated-crowd}
  plurality: {labeller: simulated-crowd}
  share: {labeller: simulated-crowd, aggregation: share}
  dawid-skene: {labeller: simulated-crowd, aggregation: dawid-skene}
  recent-replay: {rounds.recent_replay: 0.5, rounds.recent_episodes: 2}
  crops: {reward.crops: 2}
  unlabelled: {reward.unlabelled: 2, reward.confidence: 0.5}
  smoothing: {reward.smoothing: 0.1}
  bonus: {reward.bonus: 0.5}
  contrastive: {reed.objective: contrastive}
  pebble: {reed.objective: none}
  uniform: {rounds.query: uniform}
  entropy: {rounds.query: entropy}
  repeated: {action_repeat: 2, rounds.segment_steps: 6}
  normalised: {sac.layer_norm: true, sac.policy_every: 2, reward.standardise: true}
rounds: {count: 2, every: 20, pairs: 8, segment_steps: 5, candidates: 3}
episode_steps: 20
chunk_steps: 10
checkpoint_steps: 40
eval_episodes: 1
explore: {random_steps: 20, entropy_steps: 20}
sac: {width: 8, batch: 8, reset_updates: 2}
reward: {width: 8, depth: 1, batch: 4, epochs: 2}
reed: {projection: 8, bottleneck: 4, batch: 16, epochs: 1}
