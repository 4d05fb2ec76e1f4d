"""A real cluster on one machine, for the tests and the benchmarks: Ray, S3, Redis and MLflow.

`network` makes a private network, `nodes` starts Ray in it, and `services` starts the rest. Each of
those is a `programs.Program`, which can be killed and started again.

This folder may import `orchestrator`. Only tests and benchmarks import it.
"""
