"""What exists only because code written for PyTorch asks for it."""

import os

NAMESPACES = os.path.join(os.path.dirname(__file__), "namespaces")
