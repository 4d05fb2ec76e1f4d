"""The processes that do an experiment's work, and the commands that start them.

Each folder may import those before it, and `orchestrator` and `pbrl`:

- `stages`: the work itself. A stage loads its parents' files, calls the science and writes.
- `service`: the web service through which people label.
- `executors`: where stages run, in this process, in Ray actors, or as a job on a cluster.
- `commands`: the commands of `pbrl`.
"""
