"""Figures and the HTML page, made from results folders alone."""

from .assembly import build

__all__ = ["build"]
