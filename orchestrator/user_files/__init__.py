"""user_files."""
