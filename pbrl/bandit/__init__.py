"""Ratings against comparisons in offline, tabular contextual bandits: see docs/bandits.md.

Theorems, algorithms and equations are numbered as in the anonymous paper "On Provable Benefits of
Policy Learning from Human Preferences in Contextual Bandit Problems".

An *arm* is one action in one state. Arms are numbered from 0, state by state. A deterministic
*policy* is the chosen arm of each state, with shape (states,). A stochastic policy is given by its
*shares*: the probability of each arm in its state, with shape (arms,).

- What a learner is given: `data`.
- Learning from ratings: `lcb`.
- Learning from comparisons: `pmle`, which rests on `likelihood`, `radius` and `confidence_set`.
- Simulation: `instances` draws bandits, `feedback` answers questions, and `trials` runs it all.
- What theory predicts: `theory`, `coverage`, `conditions` and `budget`.

This folder imports NumPy, SciPy, cvxpy and `pbrl.settings`, and nothing else of the project.
"""
