# SAC against TD3, both learning from preferences.
preset: quickstart
conditions:
  sac: {}
  td3: {agent: td3:Td3}
args:
  agent: {width: 128, batch: 128, lr: 1e-3, discount: 0.98, target_rate: 0.01}
