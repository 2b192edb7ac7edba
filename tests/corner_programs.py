"""Programs in the corners of the language and of PyTorch, written as `guard_programs` are."""

import collections
import itertools
import sys
import threading
import types
import weakref

import numpy as np
import torch
from torch import nn

from support import feed


def case_builtin_shadow(compile):
    g = {"torch": torch}
    exec("def f(x): return x*len([1,2])", g)
    f = compile(g["f"])
    yield from feed(f, 3)
    g["len"] = lambda v: 7
    yield from feed(f, 3)
    del g["len"]
    yield from feed(f, 2)


def case_tensor_method_patched(compile):
    f = compile(lambda x: x.sin() + 1)
    yield from feed(f, 3)
    torch.Tensor.sin = lambda s: s * 5
    try:
        r = list(feed(f, 3))
    finally:
        del torch.Tensor.sin
    yield r
    yield from feed(f, 2)


def case_tensor_instance_attr(compile):
    f = compile(lambda x: x.sin() + getattr(x, "k", 0))
    yield from feed(f, 3)
    x = torch.randn(4)
    x.k = 3
    yield f(x)
    x.sin = lambda: x * 9
    yield f(x)
    yield from feed(f, 2)


def case_bases_changed(compile):

    class A:
        k = 1

    class B:
        k = 2

    class M(A):
        pass

    class C(M):
        pass

    c = C()
    f = compile(lambda x: x * c.k + isinstance(c, A))
    yield from feed(f, 3)
    C.__bases__ = (type("N", (B,), {}),)
    yield from feed(f, 3)


def case_abc_register(compile):
    import abc

    class A(metaclass=abc.ABCMeta):  # noqa: B024
        pass

    class B:
        pass

    b = B()
    f = compile(lambda x: x + isinstance(b, A))
    yield from feed(f, 3)
    A.register(B)
    yield from feed(f, 3)


def case_nan_key(compile):
    f = compile(lambda x, v: x * (v == v) + (v in [v]) + (v != v) * 3)
    for v in (1.0, 2.0, 3.0, float("nan"), float("nan"), 4.0):
        yield f(torch.randn(4), v)


def case_big_int(compile):
    f = compile(lambda x, v: x * v)
    for v in (1, 2, 3, 2**40, 2**62, 2**63, 2**70, 5):
        try:
            yield f(torch.arange(3), v)
        except Exception as e:
            yield type(e).__name__


def case_zero_div(compile):
    f = compile(lambda x, v: x * (6 // v))
    for v in (1, 2, 3, 0, 0, 4, 0, 5):
        try:
            yield f(torch.arange(3), v)
        except Exception as e:
            yield type(e).__name__


def case_pow_type(compile):
    f = compile(lambda x, v: x * 2**v)
    for v in (1, 2, 3, -1, -2, 4):
        o = f(torch.arange(3), v)
        yield (o, str(o.dtype))


def case_grad_mode_left(compile):

    def body(x):
        torch.set_grad_enabled(False)
        return x + 1

    f = compile(body)
    for _ in range(4):
        yield (f(torch.ones(2)), torch.is_grad_enabled())
        torch.set_grad_enabled(True)


def case_nograd_raise(compile):

    def body(x, i):
        with torch.no_grad():
            return x[i] * 2

    f = compile(body)
    for i in (0, 1, 2, 9, 9, 1):
        try:
            yield f(torch.arange(4.0), torch.tensor([i]))
        except IndexError:
            yield "e"
        yield torch.is_grad_enabled()


def case_seed_inside(compile):

    def body(x):
        a = torch.rand(4)
        torch.manual_seed(3)
        return a + torch.rand(4) + x

    f = compile(body)
    yield from feed(f, 5)
    yield torch.rand(2)


def case_default_dtype_inside(compile):

    def body(x):
        a = torch.ones(2)
        torch.set_default_dtype(torch.float64)
        c = torch.ones(2)
        torch.set_default_dtype(torch.float32)
        return (a, c, x)

    f = compile(body)
    for _ in range(4):
        yield [str(t.dtype) for t in f(torch.ones(1))]


def case_gen_finally(compile):
    log = []

    def g():
        try:
            yield 1
            yield 2
        finally:
            log.append("f")

    def body(x):
        for v in g():  # noqa: B007
            log.append("b")
            break
        log.append("a")
        return x * v

    f = compile(body)
    yield from feed(f, 6)
    yield log


def case_cyclic(compile):

    def body(x):
        items = [x + 1]
        items.append(items)
        d = {"l": items}
        d["d"] = d
        return d

    f = compile(body)
    for _ in range(4):
        d = f(torch.randn(4))
        yield (d["l"][0], d["d"] is d, d["l"][1] is d["l"])


def case_closure_escape(compile):

    def body(x):
        n = 0
        y = x * 2

        def inc():
            nonlocal n
            n += 1
            return y * n

        inc()
        return inc

    f = compile(body)
    for _ in range(4):
        i = f(torch.randn(4))
        yield (i(), i())


def case_mutable_default(compile):

    def h(x, acc=[]):
        acc.append(1)
        return x * len(acc)

    f = compile(lambda x: h(x))
    yield from feed(f, 6)


def case_iter_escape(compile):

    def body(x):
        its = [
            iter([x, x * 2, x * 3]),
            enumerate("abc"),
            zip([1, 2], [x, x + 1], strict=True),
            iter({1: x, 2: x * 2}.items()),
            reversed(range(3)),
            map(torch.neg, [x, x * 4]),
            itertools.chain([1], [2, 3]),
        ]
        for i in its:
            next(i)
        return its

    f = compile(body)
    for _ in range(5):
        yield [list(i) for i in f(torch.randn(4))]


def case_exc_saved(compile):

    def body(x):
        try:
            {}["a"]
        except KeyError as e:
            s = e
        return (x + 1, s)

    f = compile(body)
    for _ in range(5):
        y, e = f(torch.randn(4))
        yield (y, e.args, e.__traceback__.tb_lineno)


def case_called_in_handler(compile):

    def body(x):
        return x + (sys.exc_info()[0] is None)

    f = compile(body)
    yield from feed(f, 3)
    try:
        raise KeyError
    except Exception:
        r = list(feed(f, 3))
    yield r


def case_register_buffer_inside(compile):

    class M(nn.Module):
        def forward(s, x):
            if not hasattr(s, "c") or len(s.c) < len(x):
                s.register_buffer("c", torch.arange(len(x)) * 2.0, persistent=False)
            return x + s.c[: len(x)]

    m = M()
    f = compile(m)
    for n in (3, 3, 3, 5, 5, 2, 2, 7):
        yield (f(torch.randn(n)), m.c)


def case_hook_removes_itself(compile):
    m = nn.Tanh()
    f = compile(lambda x: m(x) + m(x))
    for _ in range(3):
        h = m.register_forward_hook(lambda m, a, o: (h.remove(), o * 3)[1])
        yield from feed(f, 2)


def case_data_assign(compile):
    w = torch.ones(4)

    def body(x):
        a = w * 2
        w.data = x + 1
        return a + w

    f = compile(body)
    yield from feed(f, 5)
    yield w


def case_resize(compile):

    def body(x):
        x.unsqueeze_(0)
        return (x * 2, x.shape)

    f = compile(body)
    for _ in range(4):
        x = torch.randn(4)
        y, s = f(x)
        yield (y, tuple(s), x)


def case_item_after_write(compile):
    c = torch.zeros(())

    def body(x):
        a = c.item()
        c.add_(1)
        return x * a + c.item()

    f = compile(body)
    yield from feed(f, 6)


def case_item_alias(compile):

    def body(x, y):
        x.add_(1)
        return x * y.item()

    f = compile(body)
    for k in range(8):
        x = torch.ones(1) * k
        yield f(x, torch.ones(1) * 2 if k < 4 else x.view(1))


def case_item_alias_branch(compile):

    def body(x, y):
        x.neg_()
        return x * 2 if y > 0 else x * 3

    def c(x, y):
        x.neg_()
        return x * 2 if y else x * 3 + 1

    for g in (body, c):
        f = compile(g)
        for k in range(8):
            x = torch.ones(1)
            yield f(x, torch.ones(1) if k < 4 else x.view(1))


def case_np_shared(compile):
    a = np.zeros(4, dtype="f")
    t = torch.from_numpy(a)

    def body(x):
        t.add_(1)
        return x * float(a[0])

    f = compile(body)
    yield from feed(f, 6)


def case_weakref_to_temp(compile):

    def body(x):
        y = x + 1
        r = weakref.ref(y)
        a = r() is not None
        del y
        return (x * a, r() is None)

    f = compile(body)
    yield from feed(f, 4)


def case_set_attr_swap(compile):
    o = types.SimpleNamespace(a=torch.ones(4), b=torch.zeros(4))

    def body(x):
        o.a, o.b = (o.b, o.a + x)
        return o.a

    f = compile(body)
    yield from feed(f, 6)
    yield (o.a, o.b)


def case_dict_replaced(compile):

    class Plain:
        pass

    o = Plain()
    o.k = 1
    f = compile(lambda x: x * o.k)
    yield from feed(f, 3)
    o.__dict__ = {"k": 5}
    yield from feed(f, 3)


def case_true_one_keys(compile):

    def body(x, k):
        d = {k: 1}
        d[1] = 2
        return (x, [type(q).__name__ for q in d])

    f = compile(body)
    for k in (1, 1, True, True, 1.0, 2, 3, 1):
        yield f(torch.ones(1), k)


def case_str_changing(compile):
    log = []

    def body(x, i):
        log.append(f"step {i:03d} {x.shape}")
        return x + 1

    f = compile(body)
    for i in range(12):
        yield f(torch.randn(4), i)
    yield log


def case_kwargs_order(compile):
    f = compile(lambda **k: [(n, v + 1) for n, v in k.items()])
    for _ in range(3):
        yield f(a=torch.ones(1), b=torch.zeros(1))
        yield f(b=torch.ones(1), a=torch.zeros(1))


def case_lazy(compile):
    m = nn.LazyLinear(3)
    f = compile(m)
    with torch.no_grad():
        r = list(feed(f, 4))
    yield r


def case_parametrize(compile):
    m = nn.utils.parametrizations.weight_norm(nn.Linear(4, 3))
    s = nn.utils.spectral_norm(nn.Linear(3, 3))
    f = compile(lambda x: s(m(x)))
    with torch.no_grad():
        r = list(feed(f, 5))
    yield (r, s.weight_u)


def case_generator_arg(compile):
    g = torch.Generator().manual_seed(1)
    f = compile(lambda x: x + torch.rand(4, generator=g))
    yield from feed(f, 5)


def case_default_device(compile):
    f = compile(lambda: torch.ones(2) + 1)
    for _ in range(3):
        yield f()
    with torch.device("meta"):
        d = f().device.type
    yield d


def case_list_of_tensors_changes(compile):
    f = compile(lambda items: torch.cat(items).sum())
    for n in (1, 2, 2, 3, 1, 2):
        yield f([torch.randn(2) for _ in range(n)])
    x = torch.randn(2)
    yield f([x, x])
    yield f([x, torch.randn(2)])


def case_slice_changing(compile):
    x = torch.arange(40.0)
    f = compile(lambda i: x[i : i + 2] * 2 + x[i])
    for i in range(30):
        yield f(i)


def case_requires_grad_inside(compile):

    def body(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad((x * x).sum(), x)[0]

    f = compile(body)
    yield from feed(f, 4)


def case_memo_tensor_key(compile):
    cache = {}

    def body(x, w):
        if w not in cache:
            cache[w] = w * 2
        return x + cache[w]

    f = compile(body)
    ws = [torch.randn(4) for _ in range(3)]
    for i in (0, 0, 0, 1, 1, 0, 2, 1, 2):
        yield (f(torch.randn(4), ws[i]), len(cache))


def case_id_compare(compile):
    f = compile(lambda a, b: a + (id(a) == id(b)) + len({id(a), id(b)}))
    x = torch.ones(1)
    for k in range(8):
        yield f(x, x if k in (3, 4, 6) else torch.ones(1))


def case_identity_of_computed_bool(compile):

    def matched(x):
        match x.sum().item() > 0:
            case True:
                return 1
            case False:
                return 2

    for body in (matched, lambda x: (x > 0).all().item() is True):
        f = compile(body)
        yield [f(torch.ones(2) * k) for k in (1, 1, 1, -1, -1, 1)]


def case_extend_sees_its_container(compile):

    def body():
        seen, queue, members = [], collections.deque(), {0}
        seen.extend(k for k in (1, 2, 1, 3, 2) if k not in seen)
        queue.extend(len(queue) for _ in range(3))
        members.update(len(members) for _ in range(3))
        seen.extend(seen)
        queue.extend(queue)
        return seen, list(queue), sorted(members)

    f = compile(body)
    yield [f() for _ in range(3)]


def case_index_beyond_a_word(compile):

    def body(x, index, action):
        queue = collections.deque([x, x + 1])
        try:
            if action == "store":
                queue[index] = x * 3
            elif action == "delete":
                del queue[index]
            else:
                return queue.__getitem__(index) if action == "method" else queue[index]
        except (IndexError, OverflowError) as error:
            return x * 2, repr(error)
        return list(queue)

    f = compile(body)
    for action in ("load", "store", "delete", "method"):
        yield [f(torch.ones(2), index, action) for index in (2**70, 2**70, -(2**63) - 1, 1)]


def case_reflected_before_concatenation(compile):

    class Right:
        def __radd__(self, left):
            return "added"

        def __rmul__(self, left):
            return "multiplied"

    f = compile(lambda left, right: (left + right, left * right))
    for left in ("a", "a", b"a", collections.deque(), [1]):
        yield f(left, Right())


def case_iter_runs_once(compile):

    class Loader:
        epoch = 0

        def __iter__(self):
            self.epoch += 1
            self.left = 2
            return self

        def __next__(self):
            if not self.left:
                raise StopIteration
            self.left -= 1
            return self.epoch

    for wrap in (enumerate, zip, itertools.accumulate, itertools.pairwise):
        loader = Loader()
        f = compile(lambda source, wrap=wrap: list(wrap(source)))
        yield [f(loader) for _ in range(3)]
    escape = compile(lambda source: enumerate(source))
    yield [list(escape(loader)) for _ in range(3)]


def case_next_through_super(compile):

    class Successors(map):
        def __next__(self):
            return super().__next__() + 1

    f = compile(lambda source: next(source))
    source = Successors(int, "123")
    yield [f(source) for _ in range(3)]


def case_attribute_of_aliased_tensor(compile):

    def body(x, y):
        x.mark = 1
        return getattr(y, "mark", 0)

    f = compile(body)
    for is_aliased in (False, False, True, True, False):
        x = torch.ones(1)
        yield f(x, x if is_aliased else torch.ones(1))


def case_class_read_through_earlier_proxy(compile):

    class Holder:
        value = None

    def body(value):
        attributes = vars(Holder)
        Holder.value = value
        return attributes["value"]

    f = compile(body)
    yield [f([i]) for i in range(4)]


def case_numpy_number_compared_with_list(compile):
    f = compile(lambda: (np.int64(1) == [1, 2]).tolist())
    yield [f() for _ in range(3)]


def case_context_from_the_caller(compile):

    def body():
        try:
            raise ValueError
        except ValueError as error:
            return error.__context__ is None

    f = compile(body)
    yield [f() for _ in range(3)]
    try:
        raise KeyError
    except KeyError:
        result = f()
    yield result


def case_variable_becomes_nan(compile):
    f = compile(lambda a, b: a in [b])
    nan = float("nan")
    yield [f(a, b) for a, b in ((1.0, 2.0), (3.0, 4.0), (5.0, 6.0), (nan, nan), (nan, -nan))]


def case_value_sent_to_new_generator(compile):

    def body(value):
        try:
            return (item for item in "a").send(value)
        except TypeError:
            return "refused"

    f = compile(body)
    yield [f(value) for value in (None, None, 3, 3, None)]


def case_state_that_c_code_reads(compile):
    class Settings:
        k = 1

        def __hash__(self):
            return -1

    local = threading.local()
    local.k = 0

    def body(x, code):
        local.__dict__["k"] = Settings.k
        text = "{0.k}".format(Settings)  # noqa: UP030, UP032
        return x + local.k, text, SystemExit(code).code, hash(Settings())

    f = compile(body)
    for Settings.k, code in [(1, None)] * 3 + [(2, 5)] * 2:
        yield f(torch.randn(4), code)


def case_failed_search_compares_once(compile):
    log = []

    class Loud:
        def __eq__(self, other):
            log.append(other)
            return False

    def body(x):
        try:
            [1, 2].remove(Loud())
        except ValueError:
            return x + 1

    yield from feed(compile(body), 3)
    yield log
