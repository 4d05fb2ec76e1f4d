"""`pbrl bandit`: users' files of ratings and comparisons, and what is said of them."""
