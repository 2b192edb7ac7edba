"""The extension module. `Function` reports to a `stator._session.Session`."""

from collections.abc import Callable
from typing import Any, Protocol, Self

# Outermost first: (filename, line, function name).
Stack = list[tuple[str, int, str]]

__version__: str

class Listener(Protocol):
    fullgraph: bool
    # Whether `on_segment` should be given the guards' and the graph's text.
    @property
    def wants_details(self) -> bool: ...
    def on_record(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """A call is about to be recorded from its start."""

    def on_break(self, kind: str, reason: str, stack: Stack) -> None:
        """A graph break is being recorded. Raising ends the user's call with that error."""

    def on_fallback(self, kind: str, reason: str, stack: Stack) -> None:
        """The rest of the call runs eagerly. Raising ends the user's call with that error."""

    def on_refused_region(self, kind: str, reason: str, stack: Stack) -> None:
        """The program misuses a `cond` or a loop. Raises."""

    def on_recompile(self, reasons: list[str], cache_size: int, stack: Stack) -> bool | None:
        """No segment of a site matched. Whether to record another: None is "not now". May raise."""

    def on_segment(self, record: dict[str, Any]) -> None:
        """A segment was compiled.

        The record has the keys of `program_describe`, and `guard_count` and `seconds`; with
        `wants_details` also `guards`, a list of texts.
        """

    def on_failure(self, error: BaseException, stack: Stack) -> None:
        """Compiling a segment failed. Raises, or returns to leave that site to eager."""

    def on_run_failure(self, error: Exception, evidence: tuple[str, list[Any]]) -> None:
        """A run failed, of the graph with this text and inputs. Raises, or returns for eager."""

    def on_backward_failure(self, error: Exception, evidence: tuple[str, list[Any]]) -> None:
        """Compiling or running a backward pass failed. Raises, or returns for eager."""

    def verify(self, evidence: tuple[str, list[Any]]) -> None:
        """With `config.verify`: a graph is about to be compiled. Raising is a failure to."""

    def verify_capture(
        self,
        evidence: tuple[str, list[Any]],
        pairs: list[tuple[int, int]],
        witnesses: dict[int, Any],
    ) -> None:
        """With `config.verify`: it has been compiled, and the recording's tensors are at hand."""

    def on_finish(self) -> None:
        """A call during which any method above was called has ended."""

class Function:
    """Calls `target` through its traces. Has a `__dict__`, and binds as a method."""

    def __new__(cls, target: Callable[..., Any], session: Listener) -> Self: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any: ...
    def _stator_check(self, *args: Any) -> str | None:
        """Checks the guards of the latest trace, and runs nothing. Says which fails, if any."""
    # Both call the function of that name in `stator._copying`, with `self` first.
    def __reduce__(self) -> Any: ...
    def __deepcopy__(self, memo: dict[int, Any]) -> Any: ...
    @property
    def _stator_target(self) -> Callable[..., Any]: ...
    @property
    def _stator_session(self) -> Listener: ...

def reset() -> None:
    """Forgets every trace, and zeroes `call_counts`."""

def call_counts() -> dict[str, int]:
    """Calls so far, under `compiled`, `recorded` and `eager`."""

# These mean something only to the recorder, and give None elsewhere: see `stator._control`.
def record_if(condition: Any, first: Any, second: Any, plain: Any, /) -> tuple[Any, Any] | None: ...
def record_while(carries: Any, test: Any, body: Any, plain: Any, /) -> tuple[Any, Any] | None: ...
def record_for(carries: Any, rows: Any, body: Any, plain: Any, /) -> tuple[Any, Any] | None: ...
def refuse_region(kind: str, reason: str, /) -> None: ...
def is_from_data(number: object, /) -> bool | None: ...
def start_builds() -> None:
    """Starts building the native code of every plan that is not yet hot."""

def wait_for_builds(seconds: float, /) -> bool:
    """Whether every build that was started has ended, after waiting at most this long."""

def build_counts() -> dict[str, int]:
    """Builds so far, under `compiled`, `cached` and `failed`."""

def last_build_failure() -> str: ...
def set_force_eager(enabled: bool) -> None: ...
def graph_break() -> None:
    """Does nothing, but is a graph break."""

def call_disabled(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls `function` as a graph break, which is how `disable` keeps it out of any trace."""

def supports_this_python() -> bool: ...
def knows_tensor_layout() -> bool:
    """Whether the import found each field of a tensor that guards read in place."""

def watch_memory(failing: int | None, /) -> tuple[int, int] | None:
    """For tests: refuses the allocation of this number from now.

    None ends that, and gives how many were asked for and how many blocks are still held.
    """

def describe_graph(text: str, /) -> tuple[list[Any], list[tuple[int, int]]]:
    """The nodes and the outputs of a graph, as plain data.

    A node is `(target, arguments, results, source)`, and `(n,)` among its arguments is the n-th
    result of all nodes. A result is `((sizes, strides, dtype), is_number, is_alias)`. An output is
    a result's number, with the position of the input that it overwrites or -1.
    """

def compile_graph(text: str, session: Listener, /) -> Callable[..., list[Any] | None]:
    """Compiles a captured graph alone. The result gives its outputs, or None at a side exit."""

def hand_over(node: Any, handover: tuple[Any, ...], /, *entries: Any) -> tuple[Any, ...]:
    """The `forward` of a compiled node of autograd."""

def run_backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
    """Its `backward`."""

def watch_settings(settings: dict[str, Any], /) -> None:
    """Lets a recording read `verify` from this dict."""

# Its nodes, its inputs, and the numbers of its outputs. A node is its place in the given graph, its
# arguments (None for an input; `(n,)` is the n-th result of all nodes) and its first result's n.
Candidate = tuple[list[tuple[int, list[Any] | None, int]], list[Any], list[int]]

class Oracle(Protocol):
    """As in `src/minify/minify.h`. None means that a graph does not run."""

    def run(self, candidate: Candidate) -> list[Any] | None: ...
    def infer(self, candidate: Candidate) -> list[tuple[int, ...] | None] | None: ...
    def derive(self, tensor: Any, sizes: list[int], from_end: bool, filler: str) -> Any: ...
    def digest(self, item: Any) -> int: ...
    def fails(self, candidate: Candidate) -> bool: ...
    def checkpoint(self, candidate: Candidate, progress: str) -> None: ...

def minify(
    text: str,
    inputs: tuple[Any, ...],
    owners: tuple[int, ...],
    oracle: Oracle,
    suspect: int,
    seconds: float,
    /,
) -> bool:
    """Shrinks a graph that fails, and returns whether the last checkpoint is minimal."""

class Shadow:
    """What stands behind a tensor of the model that is being exported."""

    @property
    def real(self) -> Any: ...
    @property
    def is_made_up(self) -> bool: ...
    @property
    def tracer(self) -> Any: ...
    @property
    def is_constant(self) -> bool: ...

class Tracer:
    """The dispatch mode of an export; src/capture/export/tracer.h describes it."""

    #: (file, line, function) for what is recorded now, or None for the running frame's.
    source: tuple[str, int, str] | None
    data_is_made_up: bool
    #: With a dict here, a product may be given the elements of an earlier one of its type.
    samples: dict[Any, Any] | None
    took_shortcut: bool

    def __init__(self, tensor_type: type, rewrites: Any, *hidden_folders: str) -> None: ...
    def add_symbol(self, name: str, origin: int, hint: int, /, *range: int) -> Any: ...
    def add_input(self, real: Any, sizes: Any, /) -> Any: ...
    def bind_symbol(self, symbol: Any, tensor: Any, /) -> None: ...
    def add_bracket(self, name: str, arguments: list[Any], results: list[Any], /) -> list[Any]: ...
    def as_tensor(self, number: Any, real: Any, /) -> Any: ...
    def follow(self, tensor: Any, /) -> Any:
        """A traced tensor for any tensor. One that is not traced yet becomes an input."""

    def pin(self, size: Any, operator: str, /) -> int: ...
    def finish(
        self, outputs: list[Any], /
    ) -> tuple[str, list[Any], list[tuple[str, int, int, int]], list[int]]: ...
    def close(self) -> None: ...

class Model:
    """A graph with a signature, both as text. `str` prints it."""

    def __new__(cls, graph: str, signature: str, cache_root: bytes, /) -> Self: ...
    def run(self, inputs: tuple[Any, ...], weights: tuple[Any, ...], /) -> list[Any]: ...
    def save(self, path: bytes, weights: tuple[Any, ...], /) -> None: ...
    def accepts(self, inputs: tuple[Any, ...], /) -> bool: ...
    def agrees_with(self, symbols: list[int | None], other: Model, /) -> bool: ...
    def host_operators(self) -> str: ...

def describe_symbolically(text: str, /) -> tuple[list[Any], list[tuple[int, int]], list[Any]]:
    """The nodes, the outputs and the assumptions of a graph, as plain data.

    A node is `(target, arguments, results, source)` and a result `(dtype, sizes)`. A value is
    `("value", n)`; a size is an int, `("symbol", n, hint)` or `(operation, left, right)`.
    """

def read_model(path: bytes, /) -> tuple[str, str, list[Any]]:
    """A file's graph and signature, and `((sizes, strides, dtype), offset)` for each weight."""
