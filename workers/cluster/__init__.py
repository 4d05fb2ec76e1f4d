"""Handing an experiment to a Ray cluster, as seen from the user's machine.

`shipping` packs the user's modules, `jobs` talks to the cluster's dashboard, and `submission`
starts the job and watches it. The job is `pbrl resume --executor cluster`, so what happens on the
cluster is in `workers.executors`.

Of `workers`, this folder may import `executors`, `service` and `stages`. It does not import Ray.
"""
