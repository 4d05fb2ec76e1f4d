"""Policies and reward models for use without pbrl. It imports the folders before it."""
