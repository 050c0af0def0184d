"""Older model files import their types from here."""

from typing import Any, Dict, List, Optional, Tuple, Union  # noqa: UP035

__all__ = ["Any", "Dict", "List", "Optional", "Tuple", "Union", "BroadcastingList2"]

BroadcastingList2 = list
