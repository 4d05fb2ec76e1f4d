# Each switch for fewer labels alone, and three mixes, on 100 oracle labels.
preset: laptop
seeds: 0-4
rounds: {pairs: 5}
conditions:
  true-reward: {labeller: none}
  pebble: {}
  qpa: {rounds: {recent_episodes: 10, recent_replay: 0.5}}
  surf: {reward: {crops: 20, unlabelled: 4}}
  smoothing: {reward: {smoothing: 0.05}}
  rune: {reward: {bonus: 0.05}}
  qpa-rune:
    rounds: {recent_episodes: 10, recent_replay: 0.5}
    reward: {bonus: 0.05}
  switches:
    rounds: {recent_episodes: 10, recent_replay: 0.5}
    reward: {crops: 20, smoothing: 0.05}
  few-labels:
    rounds: {count: 10, pairs: 10, recent_episodes: 10, recent_replay: 0.5}
    reward: {crops: 20, smoothing: 0.05}
    sac: {target_entropy: -0.2}
