"""Decides whether a compiled program did what eager does.

A difference in the last bit can grow without limit, through a comparison or a cancellation. So when
the results are not close, each inexact line is judged alone: the compiled program is asked for
those lines' results, and eager runs again, adopting each of them after checking it.
"""

import math

import torch

import stator
from fuzz.program import GLOBALS, SIZES, Rounding
from stator._minify.steps import copied

aten = torch.ops.aten

PATHS = {
    "evaluator": {"options": {"evaluator": True}},
    "tuned": {},
    "native": {"mode": "max-autotune"},
    "fx": {"backend": "eager"},
    "resized": {"dynamic": True},
    "gradients": {},
}
TOLERANCES = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


class Mismatch(Exception):
    pass


def is_close(got, want, tolerance, scale=0.0):
    if not want.is_floating_point():
        return torch.equal(got, want)
    floor = tolerance * scale + torch.finfo(want.dtype).tiny
    return torch.allclose(got.double(), want.double(), tolerance, floor, equal_nan=True)


def is_same(got, want, is_exact):
    # A float64 may have been computed as a float32.
    tolerance = 0 if is_exact else max(TOLERANCES.get(want.dtype, 0), TOLERANCES[torch.float32])
    if not torch.equal(got, want) and not is_close(got, want, tolerance, scale=0.5):
        return False
    if not is_exact or not want.is_floating_point():
        return True
    return bool((got.signbit() == want.signbit()).logical_or_(want.isnan()).all())


def is_rounding(got, want, rounding, operands):
    """Whether a line's result is eager's, but for what the order of its arithmetic explains."""
    dtypes = [tensor.dtype for tensor in (want, *operands) if tensor.is_floating_point()]
    tolerance = max([TOLERANCES[torch.float32] * (len(dtypes) <= len(operands))] + [
        TOLERANCES[dtype] for dtype in dtypes
    ])  # fmt: skip
    if rounding is Rounding.LOCAL or not want.is_floating_point():
        return is_close(got, want, tolerance, scale=0.01)
    operands = [tensor.double() for tensor in operands if tensor.numel()]
    if rounding is Rounding.FUSED and not all(tensor.isfinite().all() for tensor in operands):
        return True
    sizes = [tensor.nan_to_num(0, 0, 0).abs().max().item() for tensor in operands]
    terms = max([1] + [tensor.numel() for tensor in operands])
    # Over several dimensions, eager keeps a running sum in the half type itself.
    growth = terms if want.element_size() == 2 else math.sqrt(terms)
    scale = math.prod(max(size, 1) for size in sizes) * growth
    may_overflow = scale * scale * terms > torch.finfo(want.dtype).max
    if may_overflow:
        got = torch.where(got.isfinite() & want.isfinite(), got, want)
    return is_close(got, want, tolerance, scale)


def steered(program, witnesses):
    """The program as eager runs it when each inexact line gives its witness."""

    def function(*inputs):
        tensors, remaining = dict(zip(program.inputs, inputs, strict=True)), iter(witnesses)
        for line in program.lines:
            operands = [tensors[name].clone() for name in line.operands]
            result = tensors[line.name] = eval(line.expression, GLOBALS, tensors)
            if line.rounding is not Rounding.EXACT:
                witness = next(remaining)
                if not is_rounding(witness, result, line.rounding, operands):
                    raise Mismatch(f"{line.name} is\n{witness}\nand not\n{result}")
                if 0 not in steps(result):
                    result.data.copy_(witness)
        return [tensors[name] for name in program.results]

    return function


def steps(tensor):
    """The strides that lead anywhere."""
    return [step for size, step in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def attempt(function, inputs):
    """The results, and the type of the exception that the program itself raised."""
    try:
        return function(*inputs), None
    except (stator.exc.StatorError, Mismatch):
        raise
    except Exception as error:
        return [], type(error)


def observe(function, inputs):
    """The results and then the inputs, and all else that a caller can observe."""
    torch.default_generator.manual_seed(0)
    versions = [tensor._version for tensor in inputs]
    results, raised = attempt(function, inputs)
    tensors = [*results, *inputs]
    objects = list(map(id, tensors))
    storages = [tensor.untyped_storage() for tensor in tensors]
    return tensors, {
        "exception": raised,
        "types": [(t.dtype, t.shape, steps(t), t.storage_offset()) for t in tensors],
        "objects": list(map(objects.index, objects)),
        "storages": list(map(storages.index, storages)),
        "versions": [t._version != version for t, version in zip(inputs, versions, strict=True)],
        "random stream": torch.rand(()).item(),
    }


def first_difference(got, want, is_exact):
    for name, fact in want[1].items():
        if got[1][name] != fact:
            return f"{name}: {got[1][name]}, and not {fact}"
    for index, (one, other) in enumerate(zip(got[0], want[0], strict=True)):
        if not is_same(one, other, is_exact):
            return f"tensor {index} is\n{one}\nand not\n{other}"
    return None


def make_values(inputs):
    return [(given, given.make_memory()) for given in inputs]


def differentiate(function, values):
    """The results, and the gradient of each floating input's memory; None if the call raises."""
    leaves = [memory.clone().requires_grad_(memory.is_floating_point()) for _, memory in values]
    inputs = [given.view(leaf.clone()) for (given, _), leaf in zip(values, leaves, strict=True)]
    tensors, facts = observe(function, inputs)
    terms = [
        (tensor.flatten() * torch.arange(tensor.numel()).cos()).sum()
        for tensor in tensors
        if tensor.requires_grad
    ]
    if facts["exception"] or not terms:
        return None
    wanted = [leaf for leaf in leaves if leaf.requires_grad]
    return tensors, torch.autograd.grad(terms, wanted, materialize_grads=True)


class Trial:
    """A program with two sets of values: one to record it on, and one to judge it on."""

    def __init__(self, program, resizes=False):
        self.program, self.function = program, program.function()
        changes = torch.randint(-1, 4, (max(SIZES),)).tolist() if resizes else []
        sizes = {size: size + change for size, change in enumerate(changes, start=2)}
        inputs = program.inputs.values()
        self.recorded = make_values(inputs)
        self.judged = make_values(given.resized(sizes) if resizes else given for given in inputs)
        self.want = observe(self.function, self.inputs(self.judged))

    def inputs(self, values):
        return [given.view(memory.clone()) for given, memory in values]

    def observe_compiled(self, function, path):
        fast = stator.compile(function, **PATHS[path])
        attempt(fast, self.inputs(self.recorded))
        return observe(fast, self.inputs(self.judged))

    def check_gradients(self):
        """Only where rounding cannot matter much: no half types, and nothing wild on the way."""
        is_tame = all(given.values not in ("special", "wide") for given, _ in self.judged)
        if not is_tame or "float16" in str(self.program):
            return
        fast = stator.compile(self.function)
        try:
            differentiate(self.function, self.recorded)
            want = differentiate(self.function, self.judged)
        except RuntimeError:  # a tensor that autograd saved was overwritten
            return
        differentiate(fast, self.recorded)
        got = differentiate(fast, self.judged)
        if (got is None) != (want is None):
            raise Mismatch("only one of the two has gradients")
        if not want or not all(is_same(*pair, False) for pair in zip(got[0], want[0], strict=True)):
            return
        for index, (one, other) in enumerate(zip(got[1], want[1], strict=True)):
            scale = max(1, other.abs().max().item()) if other.numel() else 0
            if scale < 1e4 and other.isfinite().all() and not is_close(one, other, 2e-3, scale):
                raise Mismatch(f"gradient {index} is\n{one}\nand not\n{other}")

    def check(self, path):
        """Raises Mismatch, or the compiler's own error, unless the path does what eager does."""
        if path == "gradients":
            return self.check_gradients()
        is_exact = all(line.rounding is Rounding.EXACT for line in self.program.lines)
        got = self.observe_compiled(self.function, path)
        if stator.counters["builds"]["failed"]:
            raise Mismatch("the emitted C does not build")
        difference = first_difference(got, self.want, is_exact)
        if difference and not is_exact:
            witnesses, facts = self.observe_compiled(self.program.function(witnesses=True), path)
            if not facts["exception"]:
                want = observe(steered(self.program, witnesses), self.inputs(self.judged))
                difference = first_difference(got, want, is_exact)
        if difference:
            raise Mismatch(difference)

    def minify(self, path):
        """The minifier's result, or None if the failure does not show in the program's graph."""

        def fails(graph_module, inputs):
            blanks = graph_module.graph.find_nodes(
                op="call_function", target=aten.empty_strided.default
            )
            if any(user.target != aten.copy.default for node in blanks for user in node.users):
                return False  # it reads memory that is not initialised
            fast = stator.compile(graph_module.forward, **PATHS[path])
            try:
                with stator.config.patch(minify_seconds=0):
                    got = [fast(*inputs) for _ in range(2)][-1]
            except stator.exc.StatorError:
                return True
            pairs = zip(got, graph_module(*inputs), strict=True)
            return not all(is_same(one, other, is_exact=False) for one, other in pairs)

        failing = (each for each in self._captured_graphs() if fails(*each))
        return next((stator.minify(*each, fails) for each in failing), None)

    def _captured_graphs(self):
        """Each graph of the program that a warm call runs to its end, with its inputs."""
        graphs = []

        def backend(graph_module, _):
            def run(*inputs):
                before = list(map(copied, inputs))
                outputs = graph_module(*inputs)
                graphs.append((graph_module, before))
                return outputs

            return run

        fast = stator.compile(self.function, backend=backend)
        for _ in range(2):
            observe(fast, self.inputs(self.judged))
        return graphs
