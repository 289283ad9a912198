"""Fits the cost model for GPUs to published measurements; `calibrate.py` runs it."""
