"""Layers and networks. Knows no file format and no backend."""
