"""What can be done to an experiment, besides running its stages.

Every change is a `submission`: new stages on existing commits, stored after the `trials` of the
user's parts. `extension` plans them on an experiment's own commits, and `forks` and `reuse` on
another's. `start_files` copies data. `repairs`, `listing` and `deletion` look after the store.
`in_process` trains one run of a spec with no store at all.
"""
