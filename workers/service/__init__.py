"""The labelling service: the desk that hands out pairs, its routes, and its pages."""
