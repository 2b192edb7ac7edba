"""The containers around a model's inputs and outputs, and the names that they give them."""

import inspect
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from stator._export.refusals import refusal

Path = tuple[str | int, ...]
Description = dict[str, Any]

NUMBER_TYPES: dict[type, str] = {
    torch.SymInt: "int",
    torch.SymFloat: "float",
    torch.SymBool: "bool",
}
_LITERAL_TYPES: dict[str, Callable[[str], Any]] = {
    "NoneType": lambda _: None,
    "bool": lambda text: text == "True",
    "int": int,
    "float": float,
    "str": str,
}


def _key_of(entry: Any) -> Any:
    return next((getattr(entry, at) for at in ("key", "name", "idx") if hasattr(entry, at)), entry)


def children_of(value: Any) -> list[tuple[str | int, Any]] | None:
    """The keys and items of a container, in PyTorch's order; None for a leaf."""
    node = pytree.SUPPORTED_NODES.get(pytree._get_node_type(value))
    if node is None:
        return None
    if type(value) is dict and all(isinstance(key, str | int) for key in value):
        return list(value.items())
    if type(value) in (tuple, list) or node.flatten_with_keys_fn is None:
        return list(enumerate(node.flatten_fn(value)[0]))
    entries = node.flatten_with_keys_fn(value)[0]
    keys = (_key_of(entry) for entry, _ in entries)
    plain = (key if isinstance(key, str | int) else repr(key) for key in keys)
    return list(zip(plain, (item for _, item in entries), strict=True))


def leaves_of(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    children = None if isinstance(value, torch.Tensor) else children_of(value)
    if children is None:
        yield path, value
    for key, child in children or ():
        yield from leaves_of(child, (*path, key))


def spell_path(path: Sequence[str | int]) -> str:
    return str(path[0]) + "".join(f"[{key!r}]" for key in path[1:])


def name_path(path: Sequence[str | int]) -> str:
    return "_".join(re.sub(r"\W", "_", str(key)) for key in path)


def make_unique(names: Iterable[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        candidates = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(1)))
        taken[next(each for each in candidates if each not in taken)] = None
    return list(taken)


def positional_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    names = [each.name for each in parameters if each.kind in kinds]
    rest = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), "args")
    return names + [f"{rest}_{i}" for i in range(count - len(names))]


class Fields(dict[str, Any]):
    """Stands for an output whose class this process does not know."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __missing__(self, key: Any) -> Any:
        if isinstance(key, int):
            return list(self.values())[key]
        raise KeyError(key)


pytree.register_pytree_node(
    Fields,
    lambda fields: (list(fields.values()), list(fields)),
    lambda values, keys: Fields(zip(keys, values, strict=True)),
)


def describe_result(value: Any, outputs: list[tuple[Path, Any]], path: Path = ()) -> Description:
    """A result as JSON. Each tensor and symbolic number in it is appended to `outputs`."""
    kind = type(value)
    if isinstance(value, torch.Tensor) or kind in NUMBER_TYPES:
        outputs.append((path, value))
        return {"type": NUMBER_TYPES.get(kind, "tensor"), "output": len(outputs) - 1}
    if kind.__name__ in _LITERAL_TYPES and kind.__module__ == "builtins":
        return {"type": kind.__name__, "literal": str(value)}
    children = list(enumerate(value)) if kind is torch.Size else children_of(value)
    if children is None:
        where = spell_path(("result", *path))
        raise refusal("output", f"The model's {where} is a {kind.__qualname__}.")
    items = [describe_result(child, outputs, (*path, key)) for key, child in children]
    if kind is list or (isinstance(value, tuple) and not hasattr(value, "_fields")):
        return {"type": "list" if kind is list else "tuple", "items": items}
    described = {"type": "dict", "items": items, "keys": [key for key, _ in children]}
    if isinstance(value, tuple):
        return described | {"type": "tuple"}
    if kind is not dict:
        described["class"] = f"{kind.__module__}.{kind.__qualname__}"
    return described


def _build_known_class(name: str, fields: Mapping[str, Any]) -> Any:
    """Nothing is imported: only a class that is registered with PyTorch already can be made."""
    for kind in pytree.SUPPORTED_NODES:
        is_named = isinstance(kind, type) and f"{kind.__module__}.{kind.__qualname__}" == name
        if is_named and hasattr(kind, "__dataclass_fields__"):
            return kind(**fields)
    return Fields(fields)


def build_result(described: Description, outputs: Sequence[Any]) -> Any:
    kind = described["type"]
    if "output" in described:
        output = outputs[described["output"]]
        return output if kind == "tensor" else output.item()
    if "literal" in described:
        return _LITERAL_TYPES[kind](described["literal"])
    items = [build_result(item, outputs) for item in described["items"]]
    if kind != "dict":
        return items if kind == "list" else tuple(items)
    fields = dict(zip(described["keys"], items, strict=True))
    return _build_known_class(described["class"], fields) if "class" in described else fields


def result_leaves(described: Description, outputs: Sequence[Any]) -> list[Any]:
    if "items" not in described:
        return [build_result(described, outputs)]
    return [leaf for item in described["items"] for leaf in result_leaves(item, outputs)]


def name_outputs(paths: Sequence[Path]) -> list[str]:
    """An output keeps the keys that lead to it. One that has none is numbered."""
    named = (list(itertools.dropwhile(lambda key: isinstance(key, int), path)) for path in paths)
    return make_unique(name_path(keys) or f"output{i}" for i, keys in enumerate(named))
