"""A reward that is a sum of smooth curves, one for each input, with a posterior over the curves.

It suits few labels, since it learns which inputs matter and leaves the others out.
docs/few-labels.md has the method. `features` makes the curves' building blocks, `posterior` fits
their weights, `distances` adds inputs that relate two others, and `learner` joins these.
"""
