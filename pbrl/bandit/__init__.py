"""Ratings against preferences in offline, tabular contextual bandits: see docs/bandits.md.

An *arm* is one action in one state. Arms are numbered from 0, state by state.
"""
