"""Python's own, through which tensors travel as copies."""

from multiprocessing import *  # noqa: F403
