"""Where stages run. The interface is `orchestrator.scheduling.executor.Executor`.

- `backends` checks and starts the one that `--executor` names.
- `inline` runs the stages in the coordinator's own process.
- `ray_executor` hands them to `worker_groups` of `actors`, as far as `capacity` allows.
- `ray_host` starts a private Ray, `ray_cluster` joins a cluster's, and `job_environment` is what a
  process knows of the cluster job that it belongs to.
- `cluster_jobs` hands an experiment to a cluster as such a job, through `jobs_api`.

Of `workers`, this folder may import `stages` and `service`. No other folder imports Ray.
"""
