"""Between a spec and its first stage: trying users' parts, estimating the work, and storing it.

`storing` is the way in. `lengthening`, `forking`, `reuse` and `starting` are the ways to go on from
work that is there already.

It imports `given` and `labelling`, and what those may.
"""
