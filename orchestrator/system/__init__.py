"""The machine that we run on: helper processes, signals, Redis and libraries' telemetry.

Nothing here knows what an experiment is. Of our own code it imports `orchestrator.errors` only,
and `live` is the only module in the project that imports Redis.
"""
