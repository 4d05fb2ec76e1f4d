"""How and where numbers are computed: devices, optimisers, random streams, metrics and OpenGL.

It imports only the settings and the plugins.
"""
