"""`pbrl report`: an experiment's results section, as one page with its tables and figures.

- `study` has the results as one tidy table, and `axes` each condition's place in a sweep.
- `views` sums that table up as parts of a report, with the statistics of `inference`.
- `control` and `bandit` each offer one `REPORT`, which lists its parts.
- `tables` typesets a part, or `figures` draws it in panels, and `output` writes them out.
"""
