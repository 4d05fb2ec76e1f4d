"""MLflow as a view of the store, written off the training path.

- `location` says where a store's MLflow is, and `client` connects to it.
- `projection` brings MLflow up to date with an experiment. It writes each run through
  `tracked_run`, and its files through `attachments`.
- `database` finds a corrupt database, and `forgetting` clears MLflow of a deleted experiment.
- `tracker` is the helper process that does so during training, and `viewer` is `pbrl ui`.

This folder may import `export` and all that lies below it. Only `client` imports MLflow, which
takes seconds, so `tracker` and `viewer` import `client` and `projection` only when they need them.
"""
