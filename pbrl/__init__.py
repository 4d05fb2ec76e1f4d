"""The science of preference-based RL. It knows nothing of Ray, Redis, MLflow or storage."""
