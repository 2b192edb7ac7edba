"""What the interpreter runs in place of the optimizers' operators on lists of tensors.

Each takes the original first, and calls it for whatever it does not cover. Else it works tensor by
tensor, so that a changing number is an input of the graph and each parameter's update is one pass.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

Function = Callable[..., Any]
Tensors = Sequence[torch.Tensor]


def _are_lists(*lists: Any) -> bool:
    """Of tensors, of one length which is not 0, and with nothing for autograd to follow."""
    return not torch.is_grad_enabled() and all(
        isinstance(each, list | tuple)
        and len(each) == len(lists[0]) > 0
        and all(isinstance(item, torch.Tensor) for item in each)
        for each in lists
    )


def _spread(value: Any, count: int) -> Sequence[Any] | None:
    """One operand for each tensor, or None if PyTorch must say what the value means."""
    if isinstance(value, list | tuple):
        return value if len(value) == count else None
    return [value] * count if isinstance(value, int | float) else None


def _give(results: list[torch.Tensor], name: str, tensors: Tensors) -> Tensors:
    return tensors if name.endswith("_") else tuple(results)


def arithmetic(original: Function, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """`add`, `sub`, `mul` and `div`. On the CPU, PyTorch makes the same calls."""
    if len(args) != 2 or not _are_lists(args[0]):
        return original(*args, **kwargs)
    tensors, other = args
    is_shared = isinstance(other, torch.Tensor) and other.dim() == 0 and name[:3] != "sub"
    others = [other] * len(tensors) if is_shared else _spread(other, len(tensors))
    is_scaled = name[:3] in ("add", "sub") and list(kwargs) == ["alpha"] and _are_lists(*args)
    if others is None or (kwargs and not is_scaled):
        return original(*args, **kwargs)
    results = [getattr(x, name)(y, **kwargs) for x, y in zip(tensors, others, strict=True)]
    return _give(results, name, tensors)


def ternary(original: Function, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """`addcmul` and `addcdiv`, whose last argument is a factor, and `lerp`."""
    count = 2 if name.startswith("lerp") else 3
    last = (*args[count:], *kwargs.values())
    is_plain = list(kwargs) in ([], ["weight" if count == 2 else "value"]) and len(last) == 1
    if not is_plain or len(args) < count or not _are_lists(*args[:count]):
        return original(*args, **kwargs)
    numbers = _spread(last[0], len(args[0]))
    if numbers is None:
        return original(*args, **kwargs)
    results = [
        getattr(x, name)(*rest, number) if count == 2 else getattr(x, name)(*rest, value=number)
        for number, x, *rest in zip(numbers, *args[:count], strict=True)
    ]
    return _give(results, name, args[0])


def group(original: Function, _: str, /, *args: Any, **kwargs: Any) -> Any:
    """`_group_tensors_by_device_and_dtype`, where that gives one group."""
    if len(args) != 2 or kwargs or not args[0] or not _are_lists(args[0][0]):
        return original(*args, **kwargs)
    lists, with_indices = args
    first, count = lists[0][0], len(lists[0])
    if not all(each.dtype == first.dtype for each in lists[0]) or not all(
        len(tensors) in (0, count) and all(_goes_with(first, each) for each in tensors)
        for tensors in lists
    ):
        return original(*args)
    indices = list(range(count)) if with_indices else []
    return {(first.device, first.dtype): ([list(tensors) for tensors in lists], indices)}


def _goes_with(first: torch.Tensor, tensor: Any) -> bool:
    """A count of steps has a dtype of its own."""
    return tensor is None or (
        isinstance(tensor, torch.Tensor)
        and tensor.is_cpu
        and (tensor.dtype == first.dtype or (tensor.dtype == torch.float32 and tensor.dim() == 0))
    )


def _can_fuse(lists: Sequence[Tensors], options: dict[str, Any], names: tuple[str, ...]) -> bool:
    """PyTorch's kernels pair elements by address, and widen 16-bit ones."""
    return (
        len(options) == len(names) + 2
        and all(name in options for name in names)
        and options.get("grad_scale", True) is None
        and options.get("found_inf", True) is None
        and _are_lists(*lists)
        and all(
            row[0].dtype in (torch.float32, torch.float64)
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


# The fused kernels leave a weight's version alone, so their twins write to its `data`.
_ADAM = ("lr", "beta1", "beta2", "weight_decay", "eps", "amsgrad", "maximize")
_SGD = ("lr", "momentum", "dampening", "weight_decay", "nesterov", "maximize", "is_first_step")


def adam(original: Function, name: str, /, *args: Any, **options: Any) -> Any:
    if (
        len(args) != 6
        or not _can_fuse(args[: 5 if options.get("amsgrad") else 4], options, _ADAM)
        or not _are_lists(args[0], args[5])
    ):
        return original(*args, **options)
    rate, first, second, decay, epsilon = [_number(options[key]) for key in _ADAM[:5]]
    for at, (weight, gradient, mean, square) in enumerate(zip(*args[:4], strict=True)):
        passes = args[5][at].item()
        if options["maximize"]:
            gradient = -gradient
        if decay != 0 and name == "adamw_":
            weight.data.mul_(1 - rate * decay)
        elif decay != 0:
            gradient = gradient.add(weight, alpha=decay)
        mean.lerp_(gradient, 1 - first)
        square.mul_(second).addcmul_(gradient, gradient, value=1 - second)
        if options["amsgrad"]:
            square = torch.maximum(args[4][at], square, out=args[4][at])
        spread = square.sqrt().div_((1 - second**passes) ** 0.5).add_(epsilon)
        weight.data.addcdiv_(mean, spread, value=-rate / (1 - first**passes))
    return None


def sgd(original: Function, _: str, /, *args: Any, **options: Any) -> Any:
    if len(args) != 3 or not _can_fuse(args[: 3 if options.get("momentum") else 2], options, _SGD):
        return original(*args, **options)
    rate, momentum, dampening, decay = [_number(options[key]) for key in _SGD[:4]]
    for at, (weight, gradient) in enumerate(zip(*args[:2], strict=True)):
        if options["maximize"]:
            gradient = -gradient
        if decay != 0:
            gradient = gradient.add(weight, alpha=decay)
        if momentum != 0:
            velocity = args[2][at]
            if options["is_first_step"]:
                velocity.copy_(gradient)
            else:
                velocity.mul_(momentum).add_(gradient, alpha=1 - dampening)
            gradient = gradient.add(velocity, alpha=momentum) if options["nesterov"] else velocity
        weight.data.add_(gradient, alpha=-rate)
    return None
