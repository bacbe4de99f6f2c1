"""Chooses new owners. Each function gives a rank for each entry, to pass to a `migrate`."""

from ._native import curve, metis

__all__ = ["curve", "metis"]
