"""The kernels of core/resampling.py."""
