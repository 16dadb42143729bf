"""torch, jax and the rest: found by what their values are, and left undisturbed."""

import pytest
from watching import assert_marks, assert_same, limits, watch, write

from harness import ENVIRONMENTS


@pytest.mark.needs("torch")
def test_torch(tmp_path):
    program = write(
        tmp_path,
        """
        import torch
        from torch.overrides import TorchFunctionMode
        from torch.utils._python_dispatch import TorchDispatchMode

        torch.manual_seed(0)
        h, s, d = (torch.ones(3, dtype=t) for t in (torch.half, torch.float, torch.double))
        s * 2, h / 70000, 70000 * (h / 8), (h * 1e4) * 1e-8, torch.ones(3, dtype=torch.uint8) + -1
        s + d  # mix
        h + h.bfloat16()  # mix
        s += d  # mix
        h + 1e-8  # mix
        h * 1e-8  # mix
        h * -1e9  # mix
        (h * 0) * 1e-8, (h * torch.inf) * 1e9
        torch.ones(3, dtype=torch.uint8) + 300  # mix
        torch.ones(1000).bfloat16() * torch.arange(1000)  # mix
        h + torch.tensor(1e6)  # mix
        s * torch.tensor(0.1, dtype=torch.double)  # note
        s * torch.arange(3)  # note
        s * (s > 0)  # note
        with torch.autocast("cpu"):
            torch.ones(3, 3) @ s + s  # note
            s + d  # mix

        x = torch.full((20_000, 3), 5.0).half()
        x.sum(dim=0)  # drift
        torch.sum(input=x, dim=(0, 1), keepdim=True)  # drift
        torch.Tensor.sum(x, [])  # drift
        x.cumsum(0)  # drift
        (x * torch.randn(20_000, 1).half() * 100).var(0, False)  # drift
        torch.linalg.vector_norm(x * 100)  # drift
        x.to(torch.uint8).sum(dtype=torch.uint8)  # drift
        sum(x[:1000].bfloat16())  # drift
        sum([torch.tensor(0.5).bfloat16()] * 1000)  # drift
        sum([s, s, s]), sum([torch.tensor(0.1)] * 1000)
        x.mean(0), x.sum(0, dtype=torch.float32), x.bfloat16().sum(0), x.bfloat16().T.mean(1)
        r = torch.randn(4, 5, 6)
        r.var(), r.var(False), r.std(1, True, True), r.var(dim=-1, correction=2)
        r.std(unbiased=False)
        torch.var_mean(r, 0), r.norm(), r.norm(1, 0), torch.norm(r[0], p=2)
        torch.linalg.norm(r, dim=1)
        torch.special.logsumexp(r, 1), r.prod(0), r.cumprod(1), r.nansum()
        torch.dot(r[0, 0], r[0, 1]), r.sum().sum(0)
        r.bfloat16().var(2), r.half().softmax(1).sum(1), (r * 1j).conj().sum(0)

        class Block(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.norm = torch.nn.LayerNorm(6)
                self.w = torch.nn.Parameter(torch.randn(6))
            def forward(self, x):
                return (self.norm(x) * self.w + x).mean() + self.w.sum()
        block = Block()
        for _ in range(3):
            loss = block(r)
            loss.backward()
            block.w.data -= 0.1 * block.w.grad
        print(loss, block.w, block.w._version, torch.rand(1))
        r.resize_(1000)

        class Functions(TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None):
                print(function.__name__)
                return function(*args, **kwargs or {})
        class Operators(TorchDispatchMode):
            def __torch_dispatch__(self, function, types, args=(), kwargs=None):
                print(function)
                return function(*args, **kwargs or {})
        with Functions(), Operators():
            (s + s * 2).sum()
        """,
    )
    run = assert_same(tmp_path, "program.py")
    assert_marks(run, program)
    assert limits(run) == {}


@pytest.mark.needs("torch")
def test_torch_compilers_and_transforms_still_run(tmp_path):
    program = write(
        tmp_path,
        """
        import warnings
        import torch

        warnings.simplefilter("ignore", (DeprecationWarning, FutureWarning))
        def scale(x, k: float):
            return x * (k + 1)
        def model(x):
            y = scale(x, 2.0) + x.mean(0)
            y[0] += 1
            return y.sum()
        def broken(x):
            y = x + 1
            for _ in range(2):
                torch._dynamo.graph_break()
                y = y * y.sum()
            return y
        def backend(graph, inputs):
            print(graph.code)
            return graph
        x = torch.arange(6.0).reshape(2, 3)
        compiled = torch.compile(model, fullgraph=True, backend=backend)
        print(compiled(x))
        for _ in range(1100):
            scale(1.0, 2.0)
        print(compiled(x), model(x), torch.compile(broken, backend=backend)(x))
        print(torch.jit.script(model)(x), torch.jit.trace(model, x).code)
        print(torch.fx.symbolic_trace(lambda x: (x + x).sum()).code)
        print(torch.vmap(model)(x), torch.func.grad(model)(x), model(x.to("meta")))
        class Net(torch.nn.Module):
            def forward(self, x):
                return model(x)
        shapes = ({0: torch.export.Dim.AUTO},)
        print(torch.export.export(Net(), (x,), dynamic_shapes=shapes).graph_module.code)
        x + x.double()  # mix
        """,
    )
    run = assert_same(tmp_path, "program.py")
    assert_marks(run, program)


@pytest.mark.needs("jax")
def test_jax(tmp_path):
    program = write(
        tmp_path,
        """
        import jax
        import jax.numpy as jnp
        import numpy as np

        h, s = jnp.ones(3, jnp.float16), jnp.ones(3)
        s * 2, h * jnp.asarray(0.5), s / np.sqrt(2)
        h * jnp.where(h > 0, 1.0, 0.0)  # note
        h + s  # mix
        h / 70000  # mix
        s + np.ones(3)  # mix
        h += s  # mix
        s * jnp.array([2**24 + 1, 0, 0])  # mix
        s * (s > 0)  # note

        x = jnp.full((20_000, 3), 5, jnp.float16)
        x.sum(axis=0)  # drift
        jnp.sum(x, 0)  # drift
        jnp.linalg.norm(x)  # drift
        jnp.full(10, 2**30).sum()  # drift
        x.mean(0), jnp.sum(x, 0, jnp.float32), x.astype(jnp.bfloat16).sum(), jnp.var(s, ddof=1)
        jax.nn.logsumexp(s), jax.lax.cumsum(jnp.ones((2, 2)), 1, True), jnp.full(9, 1e-40).sum()

        @jax.jit
        def mean(a, rate):
            b = a * rate
            return (b + s).sum()  # mix
        small = jnp.ones(3, jnp.bfloat16)
        print(mean(small, 0.5), jax.grad(mean)(s, 0.5), jax.make_jaxpr(mean)(small, 0.5))
        print(jax.vmap(lambda row: row.mean() * 2)(jnp.ones((2, 3))))
        with jax.checking_leaks():
            mean(jnp.ones((2, 3)), 1.0)
        given = jnp.ones(1000) + 1
        given.sum()
        jax.jit(lambda a: a + 1, donate_argnums=0)(given)
        print(given.is_deleted())
        """,
    )
    run = assert_same(tmp_path, "program.py")
    assert_marks(run, program)
    reasons = {reason.partition(": ")[2] for reason in limits(run).values()}
    assert reasons == {"under a jax transform only dtypes are seen"}


@pytest.mark.needs("numba")
def test_numba_compiles_the_code_as_written(tmp_path):
    program = write(
        tmp_path,
        """
        import numba
        import numpy as np

        def helper(a, b):
            return a + b  # mix
        helper(np.ones(2), np.ones(2, "float32"))
        later = numba.njit(helper)
        first, second = numba.njit(lambda x: x + 1), numba.njit(lambda x: x * 5)

        @numba.njit
        def total(x):
            def twice(v):
                return v * 2
            result = 0.0
            for i in range(len(x)):
                result += twice(later(x[i], 1.0))
            return result + x.sum() + first(2) + second(2)
        print(total(np.arange(4.0)))
        """,
    )
    run = assert_same(tmp_path, "program.py")
    assert run.stderr == "39.0\n"
    assert_marks(run, program)


@pytest.mark.needs("mlx", "array_api_strict")
def test_mlx_and_a_library_known_only_by_its_values(tmp_path):
    program = write(
        tmp_path,
        """
        import array_api_strict as xp
        import mlx.core as mx

        x = mx.full((20_000, 3), 5, mx.float16)
        x + mx.ones(3)  # mix
        x / 70000  # mix
        x.sum(axis=0)  # drift
        mx.cumsum(x, 0)  # drift
        mx.var(mx.arange(6.0), 0, True, 1), mx.linalg.norm(mx.ones(3))
        mx.ones(3, mx.bfloat16).sum()
        print(mx.compile(lambda a: (a * 2).sum())(mx.ones(3)))
        print(mx.grad(lambda a: (a * a).sum())(mx.ones(3)))
        print(mx.vmap(lambda a: (a * a).sum())(mx.ones((2, 3))))

        y = xp.full((1_000_000, 2), 0.1, dtype=xp.float32)
        y + xp.ones(2)  # mix
        xp.mean(y, axis=0)  # drift
        xp.var(xp.arange(4.0), correction=1)
        """,
    )
    assert_marks(assert_same(tmp_path, "program.py"), program)


@pytest.mark.needs("paddle2")
def test_paddle_2_follows_its_left_operand(tmp_path):
    program = write(
        tmp_path,
        """
        import paddle

        paddle.to_tensor([1]) + paddle.to_tensor([2.3])  # mix
        x = paddle.rand([4, 5])
        x.var(0), paddle.std(x, 1, False), x.sum(0, "float64"), x.mean(), x.cumsum(1), x.norm()
        paddle.to_tensor([3e38, 3e38]).sum()  # drift
        """,
    )
    assert_marks(watch(tmp_path, program, python=ENVIRONMENTS["paddle2"]), program)


@pytest.mark.needs("tensorflow")
def test_tensorflow(tmp_path):
    program = write(
        tmp_path,
        """
        import tensorflow as tf

        x = tf.fill((20_000, 3), tf.constant(5, tf.float16))
        tf.reduce_sum(x, axis=0)  # drift
        x + 1e-8  # mix
        r = tf.random.normal((4, 5))
        tf.math.reduce_std(r, 1), tf.cumsum(r), tf.norm(r), tf.reduce_mean(r, [0], True)
        assert tf.function(lambda a: tf.reduce_sum(a * 2))(tf.ones(3)) == 6
        """,
    )
    assert_marks(watch(tmp_path, program, python=ENVIRONMENTS["tensorflow"]), program)
