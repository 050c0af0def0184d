"""Declares a module that holds only settings, and passes them to a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from operator import attrgetter
from typing import Any, ClassVar, dataclass_transform

from gpu_tensor.nn.modules.module import Module


@dataclass_transform(eq_default=False)
class Stateless(Module):
    """A base for layers whose annotated fields are their constructor's arguments:

        class LeakyReLU(Stateless, function=leaky_relu, shown="negative_slope"):
            negative_slope: float = 0.01
            inplace: bool = False

    Unless the class has its own `forward`, that gives `function` the inputs, then each field (and
    `training`) that it has a parameter for. `repr` has the `shown` fields, by default all, and any
    other that differs from its default. Fields of the bases come first.
    """

    _defaults: ClassVar[dict[str, Any]] = {}
    _shown: ClassVar[list[str] | None] = None

    def __init_subclass__(
        cls, function: Callable[..., Any] | None = None, shown: str | None = None, **others: Any
    ) -> None:
        super().__init_subclass__(**others)
        if not cls.__module__.startswith("gpu_tensor."):
            return  # the annotations of a user's subclass are not arguments
        fields = [name for name in inspect.get_annotations(cls) if not name.startswith("_")]
        own = {name: vars(cls).get(name, inspect.Parameter.empty) for name in fields}
        for name in own.keys() & vars(cls):
            delattr(cls, name)  # it would hide a parameter that a subclass gives this name
        cls._defaults = cls._defaults | own
        cls._shown = cls._shown if shown is None else shown.split()
        members: Any = cls
        if "__init__" not in vars(cls) and (own or Stateless in cls.__bases__):
            members.__init__ = _constructor(cls._defaults)
        if function is not None and "forward" not in vars(cls):
            members.forward = _forward(function, [*cls._defaults, "training"])

    def __post_init__(self) -> None:
        """Override it to check or complete the fields."""

    def extra_repr(self) -> str:
        return ", ".join(
            f"{name}={getattr(self, name)!r}"
            for name, default in self._defaults.items()
            if self._shown is None or name in self._shown or getattr(self, name) != default
        )


def _constructor(defaults: dict[str, Any]) -> Callable[..., None]:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    fields = [inspect.Parameter(name, kind, default=value) for name, value in defaults.items()]
    signature = inspect.Signature(fields)

    def __init__(self: Stateless, /, *arguments: Any, **keywords: Any) -> None:
        try:
            given = signature.bind(*arguments, **keywords).arguments
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}: {error}") from None
        super(Stateless, self).__init__()
        for name, value in (defaults | given).items():
            setattr(self, name, value)
        self.__post_init__()

    vars(__init__)["__signature__"] = inspect.Signature([inspect.Parameter("self", kind), *fields])
    return __init__


def _forward(function: Callable[..., Any], settings: list[str]) -> Callable[..., Any]:
    parameters = list(inspect.signature(function).parameters.values())
    names = [each.name for each in parameters if each.name in settings]
    positional = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    # Ops are quicker without keywords. With this many inputs, the settings can follow them.
    starts = (i for i in range(len(positional)) if positional[i : i + len(names)] == names)
    input_count = next(starts, None) if names else None
    values_of = attrgetter(*names) if len(names) > 1 else lambda x: (getattr(x, names[0]),)

    def forward(self: Stateless, /, *inputs: Any, **keywords: Any) -> Any:
        if len(inputs) == input_count and not keywords:
            return function(*inputs, *values_of(self))
        for name in names:
            keywords[name] = getattr(self, name)
        return function(*inputs, **keywords)

    return forward
