"""Data that a user brings: episodes, labels, and answers about bandits.

`episodes` reads `data` and `start.replay`, through `parquet_sets`, `minari_sets` or `lerobot_sets`,
and checks them against the task. `stored` is the store's copy of `data`. `start.labels` is read by
`exported` if it is a folder, and by `row_labels` if it is a file.
"""
