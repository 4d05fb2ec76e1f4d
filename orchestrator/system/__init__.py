"""The machine that we run on: helper processes, signals, Redis, telemetry and users' source files.

Nothing here knows what an experiment is. Of `orchestrator` it imports `errors` only,
and `live` is the only module in the project that imports Redis.
"""
