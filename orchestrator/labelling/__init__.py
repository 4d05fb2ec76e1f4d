"""Rounds that people label: their votes, links and leases, and files for other platforms."""
