"""Looking after the experiments in a store.

    listing    `pbrl list`
    examining  finding an experiment's damaged files, and what rests on them
    repairing  setting those aside
    deleting   `pbrl delete`

It may import `labelling`, and what that may. MLflow is left to the commands.
"""
