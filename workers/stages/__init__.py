"""Each stage loads its parents' files, calls the science, and writes its own files."""
