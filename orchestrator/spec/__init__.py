"""Reading what the user wrote, as a preset, a YAML file or `--set`, into a checked spec.

It imports `kinds` and `plan`, and what those may.
"""
