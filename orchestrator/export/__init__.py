"""Results that leave: policies, reward models, preference data and videos.

It imports `results`, and what that may.
"""
