"""The Sim Agents (WOSAC) realism metametric, as release 1.6.7 of Waymo's package computes it.

What is marked "Quirk" is needed to match that. Nothing outside this package may lean on it.
"""
