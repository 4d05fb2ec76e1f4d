"""Data that a user brings: exported labels, and transitions such as demonstrations.

    exported     reads the preference data of `pbrl export`, for `pbrl fit` and `start.labels`
    labels       `start.labels`: those data, checked against a task and a condition
    replay       `start.replay`: transitions, checked likewise
    recorded     such transitions as a file has them
    parquet      reads those from a Parquet file,
    minari_sets  and this from a Minari data set
    example      `page.example`: a clip of the goal

It may import `labelling`, and what that may.
"""
