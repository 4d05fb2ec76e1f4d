# IPL against IQL with a reward model, on a walker's replay. To make that:
#   pbrl run fast --seeds 0 && pbrl export fast --replay --out walker
preset: offline
data: walker/walker-walk/oracle/seed-0/replay.parquet
tasks: [walker-walk]
conditions:
  iql: {}
  ipl: {agent: ipl:Ipl, reward.learner: none}
