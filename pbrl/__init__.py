"""The science of preference-based RL. It knows nothing of Ray, Redis, MLflow or storage.

Start at `training/trainer.py`. Each folder may import only those before it in this order:
settings, plugins, compute, data, envs, feedback, labellers, queries, rewards, agents, training,
portable, parts, bandit.
"""
