"""Where stages run: the stages themselves, the Ray actors, and the executors."""
