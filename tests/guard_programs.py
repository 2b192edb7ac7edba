"""Programs whose state changes between calls.

Each `case_*` generator takes a function that compiles, or that does nothing, and yields what it
observes, which must be the same for both.
"""

import collections
import os

import torch
from torch import nn

from support import feed

_OFFSET = 0.5


def _squash(x):
    return x.tanh()


def case_global_number_and_function_rebound(compile):
    """Rebinding a global number, then a global function, is seen by the next call."""
    global _OFFSET, _squash
    saved = _OFFSET, _squash
    f = compile(lambda x: _squash(x * 2) + _OFFSET)
    try:
        yield from feed(f, 3)
        _OFFSET = -4.0
        yield from feed(f, 3)
        _squash = torch.sigmoid
        yield from feed(f, 3)
    finally:
        _OFFSET, _squash = saved
    yield from feed(f, 2)


def case_cell_shared_by_sibling_closures(compile):
    """A cell written by one closure is read fresh by another, inside and between calls."""
    level = 1.0

    def put(value):
        nonlocal level
        level = value

    def apply(x):
        return x * level

    def body(x):
        old = level
        first = apply(x)
        put(old + 10)
        second = apply(x)
        put(old)
        return first, second

    f = compile(body)
    yield from feed(f, 3)
    put(-2.0)
    yield from feed(f, 3)
    yield level


def case_inherited_class_attribute_changed(compile):
    """A class attribute is looked up anew when the base changes it and when a subclass overrides
    it."""

    class Base:
        slope = 0.25

    class Leaf(Base):
        pass

    leaf = Leaf()
    f = compile(lambda x: x.abs() * leaf.slope - Base.slope)
    yield from feed(f, 3)
    Base.slope = 3.0
    yield from feed(f, 3)
    Leaf.slope = -7.0
    yield from feed(f, 3)


def case_default_arguments_differ_or_change(compile):
    """Callbacks with one code object but other defaults, and edited defaults, use their own
    values."""

    def make(k):
        def shift(x, by=k, *, gain=1.0):
            return (x + by) * gain

        return shift

    f = compile(lambda x, op: op(x.cos()))
    one, other = make(1.0), make(6.0)
    yield from feed(f, 3, one)
    yield from feed(f, 3, other)
    one.__defaults__ = (-3.0,)
    yield from feed(f, 3, one)
    one.__kwdefaults__["gain"] = 5.0
    yield from feed(f, 3, one)


def case_method_replaced_then_code_swapped(compile):
    """Replacing a method on its class, or only its code object, changes the next result."""

    class Filter:
        def run(self, x):
            return x.sin() + 1

    def halve(self, x):
        return x / 2

    def cube(self, x):
        return x * x * x

    obj = Filter()
    f = compile(lambda x: obj.run(x + 1))
    yield from feed(f, 3)
    Filter.run = halve
    yield from feed(f, 3)
    halve.__code__ = cube.__code__
    yield from feed(f, 3)


def case_torch_functional_patched(compile):
    """A patch to a torch.nn.functional entry reaches a stock layer that calls it, and so does its
    removal."""
    f = compile(nn.Sequential(nn.Linear(4, 4), nn.Softplus()))
    original = torch.nn.functional.softplus
    yield from feed(f, 3)
    torch.nn.functional.softplus = lambda x, *args, **kwargs: x * -3
    try:
        patched = list(feed(f, 3))
    finally:
        torch.nn.functional.softplus = original
    yield patched
    yield from feed(f, 2)


def case_module_attributes_and_children_changed(compile):
    """A flag, an optional child and the length of a layer list are all read at call time."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.residual = False
            self.side = None
            self.stack = nn.ModuleList([nn.Linear(4, 4)])

        def forward(self, x):
            y = x
            for layer in self.stack:
                y = layer(y).tanh()
            if self.side is not None:
                y = y + self.side(x)
            return y + x if self.residual else y

    net = Net()
    f = compile(net)
    yield from feed(f, 3)
    net.residual = True
    yield from feed(f, 3)
    net.side = nn.Linear(4, 4)
    yield from feed(f, 3)
    net.stack.append(nn.Linear(4, 4))
    yield from feed(f, 3)


def case_train_eval_with_running_statistics(compile):
    """Running statistics advance once per training call and are used, frozen, in eval mode."""
    net = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))
    f = compile(net)
    for training in (True, False, True, False):
        net.train(training)
        yield from feed(f, 3, shape=(8, 4))
        yield net[1].running_mean, net[1].running_var, int(net[1].num_batches_tracked)


def case_buffer_written_then_replaced(compile):
    """In-place writes go to the buffer the module holds now, not to one it held earlier."""

    class Average(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", torch.zeros(4))

        def forward(self, x):
            self.mean.mul_(0.5).add_(x)
            return x - self.mean

    net = Average()
    f = compile(net)
    yield from feed(f, 3)
    retired = net.mean
    net.mean = torch.full((4,), 8.0)
    yield from feed(f, 3)
    yield retired, net.mean


def case_forward_hooks_added_and_removed(compile):
    """Forward hooks on a child, and process-wide ones, apply exactly while they are registered."""
    net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2))
    f = compile(net)
    yield from feed(f, 3)
    with net[0].register_forward_hook(lambda mod, args, out: out * -2):
        yield from feed(f, 3)
    yield from feed(f, 3)

    def lift(mod, args):
        return (args[0] + 1,) if mod is net[2] else None

    with nn.modules.module.register_module_forward_pre_hook(lift):
        lifted = list(feed(f, 3))
    yield lifted
    yield from feed(f, 2)


def case_inference_weights_reloaded_or_replaced(compile):
    """Inference follows load_state_dict, an in-place edit and a brand-new Parameter."""
    net = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 4)).eval()
    f = compile(net)

    def infer():
        with torch.no_grad():
            return list(feed(f, 3, shape=(8, 16)))

    yield infer()
    net.load_state_dict({k: torch.randn_like(v) / 4 for k, v in net.state_dict().items()})
    yield infer()
    with torch.no_grad():
        net[0].weight.neg_()
    yield infer()
    net[2].weight = nn.Parameter(torch.randn(4, 16) / 4)
    yield infer()


def case_optimizer_steps_between_calls(compile):
    """Losses, gradients and evaluation outputs track weights moved by optimizer.step."""
    net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
    opt = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.5)
    f = compile(net)

    def infer():
        with torch.no_grad():
            return list(feed(f, 3, shape=(6, 4)))

    yield infer()
    for step in range(7):
        opt.zero_grad()
        loss = (f(torch.randn(6, 4)) - 1).square().mean()
        loss.backward()
        yield loss.detach(), net[0].weight.grad
        if step >= 2:
            opt.step()
    yield infer()


def case_weights_edited_without_version_bump(compile):
    """Weight edits through .data, a numpy view and a .data swap are seen although no version
    counter moves."""
    layer = nn.Linear(32, 32).eval()
    window = layer.weight.detach().numpy()
    f = compile(layer)

    def infer():
        with torch.no_grad():
            return list(feed(f, 3, shape=(8, 32)))

    yield infer()
    layer.weight.data.mul_(-1.5)
    yield infer()
    window[17, 5] = 9.0
    yield infer()
    layer.weight.data = torch.randn(32, 32) / 8
    yield infer()


def case_dict_and_list_contents_and_order(compile):
    """Changing a captured dict's order or values, or a captured list's order or length, changes the
    result."""
    terms = {"p": 1.0, "q": -2.0, "r": 4.0}
    stages = [torch.sin, torch.exp]

    def body(x):
        for stage in stages:
            x = stage(x)
        for value in terms.values():
            x = x * 0.5 + value
        return x, list(terms)

    f = compile(body)
    yield from feed(f, 3)
    terms["p"] = terms.pop("p")
    yield from feed(f, 3)
    terms["q"] = 7.0
    yield from feed(f, 3)
    stages.reverse()
    yield from feed(f, 3)
    stages.append(torch.neg)
    yield from feed(f, 3)


def case_ordered_dict_rotated_by_call(compile):
    """A reordering made by the call stays in the caller's OrderedDict and steers later calls."""

    def body(x, queue):
        name = next(iter(queue))
        queue.move_to_end(name)
        return x * queue[name], name

    f = compile(body)
    queue = collections.OrderedDict(red=2.0, green=-3.0)
    for step in range(9):
        if step == 5:
            queue["blue"] = 10.0
        yield f(torch.randn(4), queue), list(queue)


def case_environment_variable_set_changed_unset(compile):
    """An environment variable is read on each call: absent, set, changed and absent again."""
    key = "PYTHON_SEMANTICS_POWER"
    saved = os.environ.pop(key, None)
    f = compile(lambda x: x.cos() ** int(os.getenv(key, "1")))
    try:
        yield from feed(f, 3)
        for text in ("2", "3"):
            os.environ[key] = text
            yield from feed(f, 3)
        del os.environ[key]
        yield from feed(f, 2)
    finally:
        os.environ.pop(key, None)
        if saved is not None:
            os.environ[key] = saved


def case_caller_turns_autocast_on_and_off(compile):
    """The caller's autocast setting and its dtype decide the dtype of a matrix product."""
    f = compile(lambda a, b: (a @ b) + 1)

    def batch():
        # Small whole numbers are exact in every dtype used here.
        outs = [f(*torch.randint(-3, 4, (2, 4, 4)).float()) for _ in range(3)]
        return [(str(out.dtype), out.float()) for out in outs]

    yield batch()
    for dtype in (torch.bfloat16, torch.float16):
        with torch.autocast("cpu", dtype=dtype):
            seen = batch()
        yield seen
    yield batch()


def case_caller_changes_grad_mode(compile):
    """Which outputs need gradients follows the caller's grad mode and any enable_grad block
    inside."""
    w = torch.randn(4, requires_grad=True)

    def body(x):
        ambient = x * w
        with torch.enable_grad():
            forced = x * w
        return ambient, forced

    f = compile(body)
    for enabled in (False, True, False):
        for _ in range(3):
            with torch.set_grad_enabled(enabled):
                ambient, forced = f(torch.randn(4))
                after = torch.is_grad_enabled()
            yield ambient.detach(), ambient.requires_grad, forced.requires_grad, after
            yield torch.autograd.grad((ambient + forced).sum(), w)[0]


def case_equal_but_distinct_scalars(compile):
    """Scalars that compare equal (0.0 and -0.0; 1, 1.0 and True) are not taken for each other."""
    f = compile(lambda x, zero: torch.copysign(x + 1, torch.full_like(x, zero)))
    yield from feed(f, 3, 0.0)
    yield from feed(f, 3, -0.0)
    g = compile(lambda mask, one: mask * one)
    for one in (1, 1.0, True):
        for _ in range(3):
            out = g(torch.randn(6) > 0, one)
            yield str(out.dtype), out


def case_same_tensor_twice_then_two_tensors(compile):
    """A function first given one tensor twice keeps its arguments apart later, and the other way
    round."""
    f = compile(lambda a, b: a * 3 - b.sin())
    for same in (True, False):
        for _ in range(3):
            a = torch.randn(4)
            yield f(a, a if same else torch.randn(4))

    def bump(a, b):
        a.add_(1)
        return a * b, a is b

    g = compile(bump)
    for same in (False, True):
        for _ in range(3):
            a = torch.randn(4)
            b = a if same else torch.randn(4)
            yield g(a, b), a, b


def case_inputs_start_to_overlap(compile):
    """A write to one argument shows through another once they are overlapping views of one
    tensor."""

    def body(target, source):
        before = source * 2
        target.sub_(5)
        return before + source

    f = compile(body)
    for _ in range(3):
        yield f(torch.randn(6), torch.randn(6))
    for start in (6, 3, 1):
        for _ in range(3):
            whole = torch.randn(12)
            yield f(whole[:6], whole[start : start + 6]), whole
