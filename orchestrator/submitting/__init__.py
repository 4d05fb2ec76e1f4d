"""submitting."""
