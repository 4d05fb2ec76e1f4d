"""`pbrl report`: an experiment's results section, in the form of the first paper's."""
