"""Measurements. docs/performance.md has their current figures."""
