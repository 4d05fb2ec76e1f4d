"""The stages. Each loads its parents' files, calls the science, and writes its own files.

A stage is a generator function of a `context.StageContext`: it yields whenever it has made
progress, and returns its summary. This folder imports nothing else of `workers`.
"""
