"""What the extension's tracer needs of PyTorch's Python side: a tensor class, and a few calls."""

import contextlib
import functools
import os
import sys
import threading
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import torch
import torch.fx.experimental.sym_node  # gives SymInt its arithmetic
from torch._higher_order_ops import utils as higher_order
from torch._library import fake_impl, simple_registry
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from stator import _C, exc
from stator._export import control, refusals, rewrites
from stator._export.calls import STAND_INS, SYMBOLIC, Calls

#: The attribute of a refusal that names the outermost operator whose rewriting led to it.
REWRITTEN = "_stator_rewritten"

_ONE_AT_A_TIME = threading.RLock()  # PyTorch's flags are the whole process's


class Traced(torch.Tensor):
    """A tensor of the model that is being exported. It has sizes, and no data."""

    shadow: _C.Shadow

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, shadow: _C.Shadow, sizes: Any, strides: Any, dtype: torch.dtype) -> "Traced":
        tensor = torch.Tensor._make_wrapper_subclass(cls, sizes, strides, dtype=dtype)
        tensor.shadow = shadow
        return tensor

    def __init__(self, *_: Any) -> None:
        pass

    @classmethod
    def __torch_dispatch__(cls, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """Reached only off the tracer's thread, or after the export."""
        args, kwargs = tree_map_only(cls, cls._real, (args, kwargs or {}))
        return operator(*args, **kwargs)

    def _real(self) -> Any:
        if self.shadow.tracer.is_recording:
            self._refuse("is used on another thread, or with dispatch modes disabled")
        if self.shadow.is_made_up:
            raise exc.IncorrectUsage(
                "This tensor was kept from an export, which skipped its arithmetic.",
                advice="Call the model to compute it.",
            )
        return self.shadow.real

    def _known(self) -> Any:
        return self.shadow.real if self.shadow.is_constant else self._real()

    def _refuse(self, how: str) -> NoReturn:
        raise self.shadow.tracer.refusal("read", f"A tensor {how}.")

    def tolist(self) -> Any:
        if self.shadow.is_constant or not self.shadow.tracer.is_recording:
            return self._outside(self._known().tolist)
        return [row.tolist() for row in self.unbind()] if self.dim() else self.item()

    def numpy(self, *, force: bool = False) -> Any:
        if self.shadow.tracer.is_recording and not self.shadow.is_constant:
            self._refuse("is converted to NumPy")
        array = self._outside(lambda: self._known().numpy(force=force).copy())
        if self.shadow.tracer.is_recording:
            self.shadow.tracer.arrays.append((array, array.tobytes()))
        return array

    @staticmethod
    def _outside(read: Callable[[], Any]) -> Any:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            return read()

    def __array__(self, dtype: Any = None) -> Any:
        return self.numpy() if dtype is None else self.numpy().astype(dtype)

    def __dlpack__(self, **_: Any) -> NoReturn:
        self._refuse("is handed to another library")

    @property
    def nbytes(self) -> int:  # type: ignore[override]
        return self.numel() * self.itemsize

    def data_ptr(self) -> NoReturn:
        self._refuse("is asked for its address")

    def storage_offset(self) -> int:
        """A graph has views, and no places in memory."""
        if self._outside(self.shadow.real.storage_offset):
            self._refuse("is asked where it lies in another")
        return 0

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.clone()

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Traced({str(self.dtype).removeprefix('torch.')}{list(self.shape)})"

    def __format__(self, _: str) -> str:
        return repr(self)


def _with_integers(fill: int, value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.dtype in (torch.int32, torch.int64):
        return torch.full_like(value, fill)
    return value


class Session(_C.Tracer):
    """One export. Its methods without an underscore are called by the tracer, or by `control`."""

    supports_higher_order_operators = True

    def __init__(self, decompositions: Mapping[Any, Callable[..., Any]] | None = None) -> None:
        folders = (os.path.dirname(each.__file__ or "") + os.sep for each in (exc, torch))
        super().__init__(Traced, rewrites.Table(decompositions), *folders)
        self.is_recording = False
        self.opened = "PyTorch"  # the composite whose operators are being recorded
        #: Each copy that NumPy was given of a constant, with its first contents.
        self.arrays: list[tuple[Any, bytes]] = []
        self._failure: exc.StatorError | None = None
        self._rewriting: list[Any] = []
        self._originals: list[tuple[torch.Tensor, torch.Tensor]] = []

    @contextlib.contextmanager
    def _active(self) -> Iterator[None]:
        torch._C._push_on_torch_dispatch_stack(self)  # type: ignore[arg-type]
        try:
            yield
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """On the way out, the tensors that were written and the generator are as they were."""
        thread = threading.get_ident()
        compile_and_call: Callable[..., Any] = higher_order._hop_compile_and_call

        def call(function: Any, args: Any, kwargs: Any = None) -> Any:
            if threading.get_ident() == thread:
                return function(*args, **kwargs or {})
            return compile_and_call(function, args, kwargs)

        with contextlib.ExitStack() as stack:
            stack.enter_context(_ONE_AT_A_TIME)
            stack.callback(self.close)
            stack.callback(self._restore)
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            for owner, name, value in (
                (torch.compiler, "_is_compiling_flag", True),
                (torch.compiler, "_is_exporting_flag", True),
                (higher_order, "_hop_compile_and_call", call),
                (self, "is_recording", True),
                *STAND_INS,
            ):
                stack.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)
            if "torch._dynamo" in sys.modules:  # so part of the model may be under torch.compile
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(torch.no_grad())
            # Below autograd, a composite such as `linear` reaches the tracer whole.
            stack.enter_context(torch._C._AutoDispatchBelowADInplaceOrView())
            yield

    def _restore(self) -> None:
        for tensor, original in reversed(self._originals):
            tensor.data.copy_(original)

    def call_model(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """A refusal stands even if the model catches it."""
        try:
            result = self.call_body(function, *args, **kwargs)
        except Exception as error:
            if self._failure is None or isinstance(error, exc.StatorError):
                raise
            raise self._failure from None
        if any(array.tobytes() != contents for array, contents in self.arrays):
            self.refusal("read", "A tensor is written through NumPy.")
        if self._failure:
            raise self._failure
        return result

    def call_body(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Records a call of the user's code."""
        with Calls(self):
            return self.inside(function, *args, **kwargs)

    def inside(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Records the operators of a call, also while another is being dispatched."""
        with self._active():
            return function(*args, **kwargs)

    def refusal(self, kind: str, message: str) -> exc.StatorError:
        error = refusals.refusal(kind, message)
        self._failure = self._failure or error
        return error

    def violation(self, *details: Any) -> exc.StatorError:
        error = refusals.violation(*details)
        self._failure = self._failure or error
        return error

    def control(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return control.record(self, operator, args, kwargs)

    def rewrite(self, operator: Any, function: Any, args: Any, kwargs: Any) -> Any:
        if operator in self._rewriting:
            return NotImplemented
        self._rewriting.append(operator)
        try:
            if isinstance(function, rewrites.WithSession):
                return function.call(self, *args, **kwargs)
            with torch._C._EnableTorchFunction():
                return self.call_body(function, *args, **kwargs)
        except exc.UserError as error:
            vars(error)[REWRITTEN] = operator
            raise
        finally:
            self._rewriting.pop()

    def open(self, operator: Any, key: Any, args: Any, kwargs: Any) -> Any:
        """Records the operators that a composite is made of."""
        outer, self.opened = self.opened, str(operator)
        try:
            return self._open(operator, key, args, kwargs)
        finally:
            self.opened = outer

    def _open(self, operator: Any, key: Any, args: Any, kwargs: Any) -> Any:
        try:
            if key in operator.py_kernels and _has_symbols((args, kwargs)):
                return self.inside(operator.py_kernels[key], *args, **kwargs)
            return self.inside(operator._op_dk, key, *args, **kwargs)
        except RuntimeError as error:
            if isinstance(error, exc.StatorError) or "symbolic" not in str(error).lower():
                raise
        args, kwargs = tree_map(self._pinned, (args, kwargs))
        return self.inside(operator._op_dk, key, *args, **kwargs)

    def _pinned(self, value: Any) -> Any:
        if isinstance(value, Traced):
            for size in value.shape:
                self.pin(size, self.opened)
            return self.follow(value)
        return self.pin(value, self.opened) if isinstance(value, torch.SymInt) else value

    def meta_sizes(self, operator: Any, arguments: Any) -> list[list[Any]] | None:
        """The sizes of an operator's results according to its meta kernel, if that can tell.

        One that a custom operator takes from data is -1: it shows by changing with the answer
        that the kernel is given.
        """

        def to_meta(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                return torch.empty(value.shape, dtype=value.dtype, device="meta")
            return torch.device("meta") if isinstance(value, torch.device) else value

        failure = self._failure
        try:
            args, kwargs = tree_map(to_meta, arguments)
            first, second = (_fake_shapes(operator, args, kwargs, size) for size in (64, 4096))
        except Exception:
            self._failure = failure
            return None
        return [
            [a if str(a) == str(b) else -1 for a, b in zip(*shapes, strict=True)]
            for shapes in zip(first, second, strict=True)
        ]

    def run_on_other_data(self, operator: Any, arguments: Any) -> Any:
        """In a body that the example would not reach, an index may be out of range."""
        args, kwargs = arguments
        if operator is torch.ops.aten.select.int:
            return operator(*args[:2], 0)
        for fill in (0, 1):
            others = tree_map(functools.partial(_with_integers, fill), args)
            with contextlib.suppress(Exception):
                return operator(*others, **kwargs)
        return operator(*args, **kwargs)

    def repeat_first_row(self, rows: torch.Tensor, weight: Any, bias: Any) -> torch.Tensor:
        first = torch.nn.functional.linear(rows[(slice(1),) * (rows.dim() - 1)], weight, bias)
        return first.new_empty(*rows.shape[:-1], len(weight)).copy_(first)

    def before_write(self, tensor: torch.Tensor) -> None:
        self._originals.append((tensor, tensor.clone()))

    def copy_literal(self, tensor: torch.Tensor) -> torch.Tensor:
        copy: torch.Tensor = self.inside(torch.clone, tensor)
        return copy

    def rebind(self, tensor: torch.Tensor, other: torch.Tensor) -> None:
        """Makes `tensor` another name for `other`, as an operator that reshapes in place does."""
        if not isinstance(tensor, Traced) or not isinstance(other, Traced):
            raise self.refusal("operator", "The code changes the sizes of a weight in place.")
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            tensor.data = other
        tensor.shadow = other.shadow

    def assign_data(self, tensor: torch.Tensor, other: torch.Tensor) -> None:
        """A weight must never be left with the memory of a traced tensor, which has none."""
        if not isinstance(tensor, Traced):
            raise self.refusal("data", "The code assigns to the .data of a weight.")
        self.rebind(tensor, self.follow(other))


def _fake_shapes(operator: Any, args: Any, kwargs: Any, dynamic_size: int) -> list[torch.Size]:
    def answer(**_: Any) -> int:
        return dynamic_size

    fake = simple_registry.singleton.find(operator.name()).fake_impl.kernel
    context = types.SimpleNamespace(new_dynamic_size=answer, create_unbacked_symint=answer)
    with torch._C._EnablePythonDispatcher(), fake_impl.set_ctx_getter(lambda: context):
        results = tree_leaves((fake or operator)(*args, **kwargs))
    return [result.shape for result in results if isinstance(result, torch.Tensor)]


def current_session() -> Session | None:
    """The one that is recording this thread's operators."""
    modes = map(torch._C._get_dispatch_stack_at, range(torch._C._len_torch_dispatch_stack()))
    return next((mode for mode in modes if isinstance(mode, Session)), None)


def _has_symbols(values: Any) -> bool:
    for value in tree_leaves(values):
        sizes = value.shape if isinstance(value, Traced) else [value]
        if any(isinstance(size, SYMBOLIC) for size in sizes):
            return True
    return False
