"""A module's state dict: writing it, and loading one."""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from gpu_tensor._tensor import Tensor
from gpu_tensor.interop.foreign import adopted
from gpu_tensor.nn.modules.registries import RemovableHandle, add_hook
from gpu_tensor.nn.modules.tree import Tree
from gpu_tensor.nn.parameter import Parameter
from gpu_tensor.ops.writing import require_writable

Hook = Callable[..., Any]
_EXTRA_STATE_KEY_SUFFIX = "_extra_state"
_NOT_LOADED = "load_state_dict: meta tensors take no values; pass assign=True to replace them"


class _IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return "_IncompatibleKeys(missing_keys={}, unexpected_keys={})".format(*self)


class _LoadHook(NamedTuple):
    """Holds no module, so that the hook follows a copy and makes no cycle."""

    hook: Hook
    with_module: bool

    def __call__(self, module: Stateful, *arguments: Any) -> None:
        self.hook(*[module] * self.with_module, *arguments)


class Stateful(Tree):
    """The part of `Module` that gives and takes state dicts."""

    _version = 1

    def __init__(self) -> None:
        super().__init__()
        vars(self).update(
            _state_dict_pre_hooks=OrderedDict(),
            _state_dict_hooks=OrderedDict(),
            _load_state_dict_pre_hooks=OrderedDict(),
            _load_state_dict_post_hooks=OrderedDict(),
        )

    def get_extra_state(self) -> Any:
        """Override it, and `set_extra_state`, to keep any object in the state dict."""
        raise RuntimeError(f"{self._get_name()} has no extra state")

    def set_extra_state(self, state: Any) -> None:
        """Takes what `get_extra_state` gave."""
        raise RuntimeError(f"{self._get_name()} has no extra state")

    def __overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Stateful, method)

    def __own_state(self) -> dict[str, Tensor]:
        members = {**self._parameters, **self._buffers}
        skipped = self._non_persistent_buffers_set
        return {name: x for name, x in members.items() if x is not None and name not in skipped}

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        for name, tensor in self.__own_state().items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if self.__overrides("get_extra_state"):
            destination[prefix + _EXTRA_STATE_KEY_SUFFIX] = self.get_extra_state()

    def state_dict(
        self, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """The parameters and persistent buffers by path, sharing the module's memory."""
        if destination is None:
            destination = OrderedDict()
            destination._metadata = OrderedDict()
        metadata = {"version": self._version}
        getattr(destination, "_metadata", {})[prefix[:-1]] = metadata
        for hook in self._state_dict_pre_hooks.values():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                path = f"{prefix}{name}."
                child.state_dict(destination=destination, prefix=path, keep_vars=keep_vars)
        for hook in self._state_dict_hooks.values():
            if (replacement := hook(self, destination, prefix, metadata)) is not None:
                destination = replacement
        return destination  # type: ignore[no-any-return]

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Loads this module's own entries, not its children's."""
        reports = missing_keys, unexpected_keys, error_msgs
        for hook in self._load_state_dict_pre_hooks.values():
            hook(self, state_dict, prefix, local_metadata, strict, *reports)
        own, assign = self.__own_state(), local_metadata.get("assign_to_params_buffers", False)
        expected = [*own, *[_EXTRA_STATE_KEY_SUFFIX] * self.__overrides("set_extra_state")]
        for name in expected:
            if (key := prefix + name) not in state_dict:
                missing_keys += [key] * strict
            elif name not in own:
                self.set_extra_state(state_dict[key])
            elif fault := _misfit(key, value := adopted(state_dict[key]), own[name], assign):
                error_msgs.append(fault)
            else:
                if own[name].is_meta and not (assign or value.is_meta):
                    warnings.warn(_NOT_LOADED, stacklevel=1)
                value = value if value.ndim == own[name].ndim else value[0]
                write = partial(self.__assign, name) if assign else own[name].copy_
                if "deferred_writes" in local_metadata:
                    local_metadata["deferred_writes"].append((write, value))
                else:
                    write(value)
        for key in state_dict if strict else ():
            child, dot, _ = (name := key.removeprefix(prefix)).partition(".")
            is_known = child in self._modules if dot else name in expected
            if key.startswith(prefix) and not is_known:
                unexpected_keys.append(key)

    def __assign(self, name: str, value: Tensor) -> None:
        is_plain = name in self._parameters and not isinstance(value, Parameter)
        setattr(self, name, Parameter(value) if is_plain else value)

    def __reads_what_it_loads(self) -> bool:
        """Whether a user's code runs during loading, and may expect the values to be there."""
        code = [type(self)._load_from_state_dict, *self._load_state_dict_post_hooks.values()]
        code += [each.hook for each in self._load_state_dict_pre_hooks.values()]
        homes = [str(getattr(getattr(x, "func", x), "__module__", "")) for x in code]
        is_ours = all(home.startswith("gpu_tensor.") for home in homes)
        return not is_ours or self.__overrides("set_extra_state")

    def __load_tree(
        self,
        entries: dict[str, Any],
        prefix: str,
        metadata: dict[str, Any],
        options: dict[str, Any],
        keys: _IncompatibleKeys,
        faults: list[str],
    ) -> None:
        local_metadata = {**metadata.get(prefix[:-1], {}), **options}
        self._load_from_state_dict(entries, prefix, local_metadata, True, *keys, faults)
        by_child = _by_child(entries, prefix)
        for name, child in self._modules.items():
            if child is not None:
                own = by_child.get(name, {})
                child.__load_tree(own, f"{prefix}{name}.", metadata, options, keys, faults)
        for hook in self._load_state_dict_post_hooks.values():
            hook(self, keys)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """Copies the values in, or with `assign` takes the tensors themselves. The error names
        every key that is misshapen or, if `strict`, missing or unexpected."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a dict, not {type(state_dict).__name__}")
        if others := [key for key in state_dict if not isinstance(key, str)]:
            raise TypeError(f"load_state_dict: keys must be strings, not {others[0]!r}")
        metadata = getattr(state_dict, "_metadata", None) or {}
        keys = _IncompatibleKeys([], [])
        faults: list[str] = []
        writes: list[tuple[Hook, Tensor]] = []
        options: dict[str, Any] = {"assign_to_params_buffers": assign}
        if not any(module.__reads_what_it_loads() for module in self.modules()):
            options["deferred_writes"] = writes  # so that a failure changes nothing
        self.__load_tree(OrderedDict(state_dict), "", metadata, options, keys, faults)
        listed = [
            f"{kind} key(s) in state_dict: " + ", ".join(f'"{key}"' for key in names) + "."
            for kind, names in zip(("Missing", "Unexpected"), keys, strict=True)
            if strict and names
        ]
        if listed or faults:
            heading = f"Error(s) in loading state_dict for {self._get_name()}:"
            raise RuntimeError("\n\t".join([heading, *listed, *faults]))
        for write, value in writes:
            write(value)
        return keys

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(module, prefix, keep_vars)` runs before `state_dict`."""
        return add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(module, state_dict, prefix, local_metadata)` may edit the state dict."""
        return add_hook(self._state_dict_hooks, hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def _register_load_state_dict_pre_hook(
        self, hook: Hook, with_module: bool = False
    ) -> RemovableHandle:
        return add_hook(self._load_state_dict_pre_hooks, _LoadHook(hook, with_module))

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(module, state_dict, prefix, local_metadata, strict, missing_keys,
        unexpected_keys, error_msgs)` may edit the entries before they are loaded."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(module, incompatible_keys)` runs after loading, and may edit the keys."""
        return add_hook(self._load_state_dict_post_hooks, hook)


def _by_child(entries: dict[str, Any], prefix: str) -> dict[str, dict[str, Any]]:
    groups: dict[str, dict[str, Any]] = {}
    for key, value in entries.items():
        child, dot, _ = key.removeprefix(prefix).partition(".")
        if dot and key.startswith(prefix):
            groups.setdefault(child, {})[key] = value
    return groups


def _misfit(key: str, value: object, target: Tensor, assign: bool) -> str | None:
    """Why the value cannot be loaded, if it cannot."""
    if not isinstance(value, Tensor):
        return f'"{key}" must be a tensor, not {type(value).__name__}.'
    is_old_scalar = target.ndim == 0 and value.shape == (1,)
    if value.shape != target.shape and not is_old_scalar:
        shapes = tuple(value.shape), tuple(target.shape)
        return "size mismatch for {}: {} in the checkpoint, {} in the model.".format(key, *shapes)
    if value.is_meta and not (assign or target.is_meta):
        return f'"{key}" is a meta tensor, which has no values.'
    try:
        if not assign:
            require_writable(key, target)
    except RuntimeError as error:
        return str(error)
    return None
