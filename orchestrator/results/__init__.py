"""An experiment's results as pandas tables, for notebooks, the report and exports.

`frames.Results` has the tables. `label_columns` works out what they say of each round's pairs, and
`normalised` measures returns against those of the runs on the task's own reward. `effects` has the
inputs on which a learned reward depends.

This folder only reads the store. It may import `pbrl` and, of `orchestrator`, `formats`, `plan`,
`experiments` and `labelling`.
"""
