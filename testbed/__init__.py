"""A real cluster on one machine, for the tests and the benchmarks: Ray, S3, Redis and MLflow."""
