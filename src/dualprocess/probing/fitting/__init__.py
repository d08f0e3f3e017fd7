"""Fitting and scoring probes."""
