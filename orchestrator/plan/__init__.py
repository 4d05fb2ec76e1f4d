"""What is to be done: a resolved spec, and the graph of stages that it comes to.

Of the orchestrator it imports only `errors` and `formats`.
"""
