"""Between a spec and its first stage: trying users' parts, estimating the work, and storing it.

It imports `labelling`, and what that may.
"""
