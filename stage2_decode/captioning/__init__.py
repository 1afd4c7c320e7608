"""Captions: their CHAIR scores, and whether a gain is more than saying less."""
