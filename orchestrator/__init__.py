"""What is to be done, what has been done, and what happens next."""
