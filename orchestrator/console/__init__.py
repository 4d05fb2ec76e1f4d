"""What an experiment looks like in a terminal.

    formatting  durations, counts and tables
    display     the status, printed once or kept up to date
    history     `pbrl logs`

Of `orchestrator`, it may import `formats`, `plan` and `experiments`.
"""
