"""Experience as plain arrays: transitions, and the segments that are cut from them.

It imports nothing else of pbrl.
"""
