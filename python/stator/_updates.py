"""What the interpreter runs in place of the optimizers' operators on lists of tensors.

Each takes the original first, and calls it for whatever it does not cover. Else it works tensor by
tensor, so that a changing number is an input of the graph and each parameter's update is one pass.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

Function = Callable[..., Any]
Tensors = Sequence[torch.Tensor]


def _is_plain(value: Any) -> bool:
    """A subclass, or another device, has its own idea of an operator on lists."""
    is_tensor = type(value) is torch.Tensor or type(value) is torch.nn.Parameter
    return is_tensor and value.is_cpu and value.layout == torch.strided


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _are_lists(*lists: Any) -> bool:
    """Of plain tensors, of one length which is not 0, and with nothing for autograd to follow."""
    return not torch.is_grad_enabled() and all(
        isinstance(each, list | tuple)
        and len(each) == len(lists[0]) > 0
        and all(_is_plain(item) for item in each)
        for each in lists
    )


def _spread(value: Any, count: int) -> Sequence[Any] | None:
    """One number for each tensor, or None if PyTorch must say what the value means."""
    if isinstance(value, list | tuple):
        return value if len(value) == count and all(_is_number(each) for each in value) else None
    return [value] * count if _is_number(value) else None


def _give(results: list[torch.Tensor], name: str, tensors: Tensors) -> Tensors:
    return tensors if name.endswith("_") else tuple(results)


def _as_factor(tensor: torch.Tensor, value: Any) -> Any:
    """`_foreach_mul_` rounds a number to 16 bits, where `Tensor.mul_` does not."""
    if _is_number(value) and tensor.dtype in (torch.float16, torch.bfloat16):
        # A product takes a changing number as an input, and a factory does not.
        return (tensor.new_ones((), dtype=torch.float64) * value).to(tensor.dtype)
    return value


def arithmetic(original: Function, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """`add`, `sub`, `mul` and `div`. On the CPU, PyTorch makes the same calls."""
    if len(args) != 2 or not _are_lists(args[0]):
        return original(*args, **kwargs)
    tensors, other = args
    is_sum = name[:3] in ("add", "sub")
    is_scaled = is_sum and list(kwargs) == ["alpha"] and _is_number(kwargs["alpha"])
    if (is_scaled or not kwargs) and _are_lists(*args):
        others = other
    elif kwargs:
        others = None
    elif not is_sum and _is_plain(other) and other.dim() == 0:  # a sum would read it as a number
        others = [other] * len(tensors)
    else:
        others = _spread(other, len(tensors))
    if others is None:
        return original(*args, **kwargs)
    if name == "mul_":
        others = [_as_factor(x, y) for x, y in zip(tensors, others, strict=True)]
    results = [getattr(x, name)(y, **kwargs) for x, y in zip(tensors, others, strict=True)]
    return _give(results, name, tensors)


def ternary(original: Function, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """`addcmul` and `addcdiv`, whose last argument is a factor, and `lerp`."""
    count = 2 if name.startswith("lerp") else 3
    last = (*args[count:], *kwargs.values())
    is_bound = not kwargs or _is_number(kwargs.get("weight" if count == 2 else "value"))
    if not is_bound or len(last) != 1 or len(args) < count or not _are_lists(*args[:count]):
        return original(*args, **kwargs)
    has_weights = count == 2 and _are_lists(*args[:count], last[0])
    factors = last[0] if has_weights else _spread(last[0], len(args[0]))
    if factors is None:
        return original(*args, **kwargs)
    results = [
        getattr(x, name)(*rest, factor) if count == 2 else getattr(x, name)(*rest, value=factor)
        for factor, x, *rest in zip(factors, *args[:count], strict=True)
    ]
    return _give(results, name, args[0])


def group(original: Function, _: str, /, *args: Any, **kwargs: Any) -> Any:
    """`_group_tensors_by_device_and_dtype`, where that gives one group."""
    if len(args) != 2 or kwargs or not isinstance(args[1], bool):
        return original(*args, **kwargs)
    lists, with_indices = args
    if not isinstance(lists, list | tuple) or not lists or not _are_lists(lists[0]):
        return original(*args)
    first, count = lists[0][0], len(lists[0])
    if not all(each.dtype == first.dtype for each in lists[0]) or not all(
        isinstance(tensors, list | tuple)
        and len(tensors) in (0, count)
        and all(_goes_with(first, each) for each in tensors)
        for tensors in lists
    ):
        return original(*args)
    indices = list(range(count)) if with_indices else []
    return {(first.device, first.dtype): ([list(tensors) for tensors in lists], indices)}


def _goes_with(first: torch.Tensor, tensor: Any) -> bool:
    """A count of steps has a dtype of its own."""
    return tensor is None or (
        _is_plain(tensor)
        and (tensor.dtype == first.dtype or (tensor.dtype == torch.float32 and tensor.dim() == 0))
    )


def _can_fuse(lists: Sequence[Tensors], options: dict[str, Any], names: tuple[str, ...]) -> bool:
    """PyTorch's kernels pair elements by address."""
    return (
        len(options) == len(names) + 2
        and all(name in options for name in (*names, "grad_scale", "found_inf"))
        and _are_lists(*lists)
        and all(
            row[0].is_floating_point()
            and all(
                each.dtype == row[0].dtype
                and each.shape == row[0].shape
                and each.stride() == row[0].stride()
                for each in row[1:]
            )
            for row in zip(*lists, strict=True)
        )
    )


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, torch.Tensor) else value


def _rows(lists: Sequence[Tensors], options: dict[str, Any]) -> Iterator[tuple[int, Tensors]]:
    """The tensors of each parameter to update: the weight, its gradient as a descent takes it, and
    its state. As in PyTorch's kernels, 16 bits are widened meanwhile, and no version changes."""
    if _number(options["found_inf"]) == 1:
        return
    scale = _number(options["grad_scale"])
    for at, row in enumerate(zip(*lists, strict=True)):
        stored = [each.data for each in row]
        is_narrow = row[0].element_size() < 4
        wide = [each.float() for each in stored] if is_narrow else stored
        if scale is not None:
            wide[1].div_(scale)
        yield at, [wide[0], -wide[1] if options["maximize"] else wide[1], *wide[2:]]
        for place in range(len(row) if is_narrow else 0):
            if place != 1 or scale is not None:
                stored[place].copy_(wide[place])


_ADAM = ("lr", "beta1", "beta2", "weight_decay", "eps", "amsgrad", "maximize")
_SGD = ("lr", "momentum", "dampening", "weight_decay", "nesterov", "maximize", "is_first_step")


def adam(original: Function, name: str, /, *args: Any, **options: Any) -> Any:
    lists = args[: 5 if options.get("amsgrad") else 4]
    if len(args) != 6 or not _can_fuse(lists, options, _ADAM) or not _are_lists(args[0], args[5]):
        return original(*args, **options)
    rate, first, second, decay, epsilon = [_number(options[key]) for key in _ADAM[:5]]
    for at, (weight, gradient, mean, square, *peak) in _rows(lists, options):
        passes = args[5][at].item()
        if decay != 0 and name == "adamw_":
            weight.mul_(1 - rate * decay)
        elif decay != 0:
            gradient = gradient.add(weight, alpha=decay)
        mean.lerp_(gradient, 1 - first)
        square.mul_(second).addcmul_(gradient, gradient, value=1 - second)
        if peak:
            square = torch.maximum(peak[0], square, out=peak[0])
        spread = square.sqrt().div_((1 - second**passes) ** 0.5).add_(epsilon)
        weight.addcdiv_(mean, spread, value=-rate / (1 - first**passes))
    return None


def sgd(original: Function, _: str, /, *args: Any, **options: Any) -> Any:
    """In 16 bits PyTorch's kernel is no such descent: it updates only the last few elements."""
    lists = args[: 3 if options.get("momentum") else 2]
    is_covered = len(args) == 3 and _can_fuse(lists, options, _SGD)
    if not is_covered or any(weight.element_size() < 4 for weight in args[0]):
        return original(*args, **options)
    rate, momentum, dampening, decay = [_number(options[key]) for key in _SGD[:4]]
    for _at, (weight, gradient, *state) in _rows(lists, options):
        if decay != 0:
            gradient = gradient.add(weight, alpha=decay)
        for velocity in state:
            if options["is_first_step"]:
                velocity.copy_(gradient)
            else:
                velocity.mul_(momentum).add_(gradient, alpha=1 - dampening)
            gradient = gradient.add(velocity, alpha=momentum) if options["nesterov"] else velocity
        weight.add_(gradient, alpha=-rate)
    return None
