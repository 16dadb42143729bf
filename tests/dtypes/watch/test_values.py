"""Overflows, guards, running totals and casts on a program's own lines."""

import math

import pytest
from watching import assert_marks, assert_same, limits, watch, write


def evidence(run, rule):
    return [(f["evidence"]["got"], f["evidence"]["want"]) for f in run.findings(rule)]


def test_overflows_in_numpy(tmp_path):
    program = write(
        tmp_path,
        """
        import numpy as np
        np.seterr(all="ignore")
        x = np.float16([1, 2, 300])
        x * x  # overflow
        x**2  # overflow
        np.exp(x / 10)  # overflow
        np.square(x, out=x.copy())  # overflow
        grown = x.copy()
        grown *= x  # overflow
        x / np.sqrt((x * x).mean())  # overflow
        np.clip(x * x, 0, 65504)  # overflow
        np.min(x * x)  # overflow
        np.float32([1, 1e5]).astype("float16")  # cast
        np.array([[1.0, 1e5]], np.float16)  # cast
        p = np.exp(np.float16([0, -30]))
        np.log(p)  # overflow
        np.log(np.exp(np.float16([-30, -300]))).mean()  # overflow
        for batch in range(300):
            y = np.full(3, 300 if batch == 211 else 1, "float16")
            y * y  # overflow

        np.tanh(x * x * x), 1 / (1 + np.exp(x)), np.minimum(np.exp(x), 10)
        np.log(np.float16([0, 1])), x / np.float16([0, 1, 1]), x + np.float16([0, np.inf, np.nan])
        np.float16([-40, 1]) + np.float16([-65504, 0]), np.float32([0, -1e9]).astype("float16")
        np.empty_like(x), np.spacing(np.float16(65504)), np.float16([0, -1e9])
        np.uint16([0x7C00]).view("float16"), x.astype("float32") ** 2

        np.maximum(x * 0, 1e-9)  # overflow
        np.add(x * 0, 1e-8)  # overflow
        np.add(x, 1e-8)  # mix
        np.maximum(x, 1e-9), np.maximum(x * 0, 1e-4)
        np.multiply(x, np.ones(3))  # mix
        x * 0 + np.float16(1e-8)  # overflow
        np.where(x > 1, x, 1e-10)  # overflow
        np.maximum(x * 0, np.full_like(x, 1e-9))  # overflow
        np.where(x > 0, x, 1e-10), np.full(2, -1e9, "float32").astype("float16")
        x + np.float16(1e-8), x * 0 + np.float16(1e-4), x * 0 + np.float16(0)
        """,
    )
    run = assert_same(tmp_path, "program.py")
    assert_marks(run, program)
    assert evidence(run, "overflow")[0] == ("inf", 90_000)
    assert evidence(run, "overflow")[8] == ("-inf", pytest.approx(-30))


def test_a_nan_that_float32_would_give_too_is_a_note(tmp_path):
    program = write(tmp_path, "import numpy as np\nnp.sqrt(np.float16([4, -1]))  # note")
    assert_marks(watch(tmp_path, program), program)


def test_running_values(tmp_path):
    program = write(
        tmp_path,
        """
        import numpy as np
        random = np.random.default_rng(0)
        one = np.ones(5, "float16")
        total, clock, counts = 1900 * one, np.float16(1900), np.full(2, 1900, "float16")
        average, decayed, stored, stamp = one.copy(), one.copy(), one.copy(), np.float32(1.7e9)
        wide, walk, quick, root, halved = np.zeros(5, "float32"), 0 * one, 0 * one, one, one
        estimate, passed, given, rounded = 0 * one, one.copy(), 1900 * one, one.copy()
        def blend(old, new):
            return 0.0001 * new + old  # absorbed
        for step in range(600):
            total += one  # absorbed
            clock = clock + np.float16(1)  # absorbed
            counts[1] += 1  # absorbed
            average = 0.9999 * average + 0.0001 * (2 * one)  # absorbed
            decayed *= 0.9999  # absorbed
            stored[:] = stored + 1e-4  # absorbed
            stamp += np.float32(9)  # absorbed
            passed = blend(passed, one)
            np.add(given, one, out=given)  # absorbed
            rounded[:] = rounded.astype("float32") * 0.9999  # absorbed

            wide += np.float32(0.1)
            walk += random.normal(size=5).astype("float16")
            quick = 0.9 * quick + 0.1 * (3 * one)
            root = root + 0.5 * (2 / root - root)
            estimate -= 0.3 * (quick * 0 + estimate - 0.7)
            halved = halved * 0.5
            fresh = one.copy()
            fresh += 1e-4
            fresh = one
            fresh = fresh + 1e-4
            (total * 0.9999 + 1e-4) * 2
        """,
    )
    run = watch(tmp_path, "program.py")
    assert_marks(run, program)
    assert evidence(run, "absorbed-update")[1:4] == [(2048, 2500)] * 3


def test_casts_scatters_and_widening(tmp_path):
    program = write(
        tmp_path,
        """
        import numpy as np
        random = np.random.default_rng(0)
        np.arange(3000).astype("float16")  # cast
        np.arange(3000, dtype="float16")  # cast
        np.asarray(1.7e9 + np.arange(100) / 10, np.float32)  # cast
        np.array([2**24, 7, 2**24 + 1], np.float32)  # cast
        np.arange(2049).astype("float16"), np.arange(0, 4096, 2).astype("float16")
        np.linspace(0, 1, 9000).astype("float16"), (3000 * random.normal(size=9000)).astype("f2")
        np.arange(9000, dtype="int16").astype("float16"), np.full(9, 5001).astype("float16")
        ids = 10**8 + np.arange(200)
        np.concatenate([ids, ids], dtype="f4")  # cast
        np.stack([random.random(200), ids], axis=1).astype("float32")  # cast
        np.append(ids, np.nan).astype("float32")  # cast
        np.stack([random.random(200), ids * 1.1], 1)[::-1].astype("float32"), np.eye(3, dtype="f2")
        np.memmap("mapped", "float16", "w+", shape=3).fill(3000)
        np.memmap(filename="mapped", dtype="float16", mode="r+", shape=3)
        assert len(open("mapped", "rb").read()) == 6
        half, single = np.zeros(3000, "float16"), np.zeros(20, "float32")
        half[:] = np.arange(3000)  # cast
        half[:2] = np.float32([1, 1e5])  # cast
        half.fill(1e5)  # cast
        np.full(2, 1e5, "float16")  # cast
        half[:] = 1000 * random.normal(size=3000)
        half[:2] = np.float32([-1e9, np.inf])
        for second in range(20):
            single[second] = 1.7e9 + second  # cast
            single[second] = 2.0**30 * second

        np.add.at(np.zeros(2, "float16"), np.arange(9000) % 2, 1)  # drift
        np.add.at(np.zeros(2, "float32"), np.arange(9000) % 2, 1)
        x = random.normal(size=(40, 40)).astype("float16")
        x @ x, np.einsum("ij,ij->i", x, x), np.median(x), x.max(0), np.percentile(x, 30)

        scale = np.ones(40, "float32")
        np.tanh(x * scale + 1).astype("float16")  # note
        np.tanh(x * scale + 1)  # mix
        """,
    )
    run = watch(tmp_path, "program.py")
    assert_marks(run, program)
    assert evidence(run, "lossy-cast")[0] == (2525, 3000)
    assert evidence(run, "reduction-drift") == [(2048, 4500)]


def test_a_fault_in_a_package_names_the_users_call(tmp_path):
    write(tmp_path, "def energy(x):\n    return x * x", "site-packages/physics.py")
    write(tmp_path, "import numpy, physics\nphysics.energy(numpy.float16([300]))")
    env = {"PYTHONPATH": str(tmp_path / "site-packages")}
    (outside,) = watch(tmp_path, "program.py", env=env).findings()
    assert (outside["location"]["path"], outside["evidence"]["op"]) == ("program.py", "energy")
    (inside,) = watch(tmp_path, "program.py", env=env, options=["--include", "physics"]).findings()
    assert inside["location"]["path"] == "site-packages/physics.py"
    assert inside["fix"].startswith("pass float32 values in your call at program.py:2")


@pytest.mark.needs("pandas", "bottleneck", "numba")
def test_reducers_of_other_libraries(tmp_path):
    program = write(
        tmp_path,
        """
        import bottleneck, numba, numpy as np, pandas as pd
        x = np.full(1_000_000, 0.1, "float32")
        bottleneck.nanmean(x)  # drift
        pd.Series(x).cumsum()  # drift
        pd.DataFrame({"a": x, "b": x.astype(float)}).cumsum()  # drift
        bottleneck.nanmean(x[:99]), bottleneck.nanstd(np.float32([[1, 2], [4, 9]]), axis=0, ddof=1)
        gappy = pd.DataFrame({"a": np.float32([1, np.nan, 4]), "b": [1, 2, 7], "c": list("xyz")})
        gappy.a.std(), gappy.a.cumsum(), gappy.a.sum(skipna=False), gappy.mean(numeric_only=True)
        gappy[["a"]].var(ddof=0), gappy[["b", "b"]].sum(axis="columns"), gappy.b.mean()

        bottleneck.nanstd(x + 300)  # drift
        table = pd.DataFrame({"id": 10**8 + np.arange(99), "share": np.linspace(0, 1, 99)})
        table.astype("float32")  # cast
        table.to_numpy(dtype="float16")  # cast
        pd.Series(table.id.values, dtype="float32")  # cast
        pd.Series([300, 1], dtype="float16").pow(2)  # overflow
        table.astype({"share": "float16"}), table.astype(str), table.id.astype("category")

        @numba.njit
        def fast_total(values):
            result = np.float32(0)
            for value in values:
                result += value
            return result
        fast_total(x)  # drift
        @numba.njit
        def last(values):
            return values[-1]
        last.__name__ = "mean"
        last(np.float32([1, 2, 3]))
        last.__name__ = "weighted_mean"
        last(np.linspace(1, 1.01, 1_000_000, dtype="float32"))
        """,
    )
    run = watch(tmp_path, "program.py")
    assert_marks(run, program)
    assert list(limits(run).values()) == [
        f"{name} not judged: it does not compute what its name suggests"
        for name in ("mean", "weighted_mean")
    ]


@pytest.mark.needs("torch")
def test_torch_calls(tmp_path):
    program = write(
        tmp_path,
        """
        import torch
        import torch.nn.functional as F
        torch.manual_seed(0)
        x, zeros = torch.tensor([1.0, 2, 300]).half(), torch.zeros(2, 4).half()
        x.pow(2)  # overflow
        x.clone().mul_(x)  # overflow
        torch.outer(x, x)  # overflow
        (x / 10).softmax(0).log()  # overflow
        F.normalize(zeros)  # overflow
        zeros.clamp(min=1e-9)  # overflow
        F.cross_entropy(torch.randn(30_000, 21).half(), torch.randint(21, (30_000,)))  # overflow
        with torch.autocast("cpu", torch.float16):
            torch.full((1, 4), 200.0) @ torch.full((4, 1), 200.0)  # overflow
        torch.nn.Tanh()(x**3), torch.sigmoid(x * x), x.log_softmax(0), F.normalize(zeros + 1)
        keep = torch.tensor([1.0, 0, 1]).half()
        (x + (1 - keep) * -1e9).softmax(0), x.masked_fill(keep == 0, -torch.inf).softmax(0)
        F.dropout(x * 200, 0.99), torch.multinomial(x, 1)
        torch.rand_like(x).sum(), x.to("meta") * 2

        torch.arange(600).bfloat16()  # cast
        x.new_tensor(range(3000))  # cast
        torch.ones(600).bfloat16().cumsum(0)  # cast
        with torch.autocast("cpu", torch.bfloat16):
            torch.arange(600.0)[:, None] @ torch.ones(1, 2)  # cast
            torch.arange(200.0)[:, None] @ torch.rand(1, 2)
        table = torch.nn.Module()
        table.register_buffer("positions", torch.arange(600.0))
        table.bfloat16()  # cast
        layer = torch.nn.Linear(9, 9).half().float()
        layer.weight.data[0, 0] = 1e5
        layer.half()  # cast

        live = torch.full((8,), 2.0).bfloat16()
        lerped, chained, copied, reverse = (torch.nn.Parameter(live / 2) for _ in range(4))
        for _ in range(150):
            lerped.data.lerp_(live, 0.001)  # absorbed
            reverse.data.copy_(live.lerp(reverse.data, 0.999))  # absorbed
            chained.data.mul_(0.999).add_(live, alpha=0.001)  # absorbed
            copied.data.copy_(copied.data * 0.999 + live * 0.001)  # absorbed

        weight = torch.ones(4).half().requires_grad_()
        weight.grad = torch.zeros(4).half()
        torch.optim.AdamW([weight], eps=1e-4).step(), torch.optim.SGD([weight]).step()
        torch.optim.AdamW([weight]).step()  # overflow
        print(torch.rand(1), weight)
        """,
    )
    run = assert_same(tmp_path, "program.py")
    assert_marks(run, program)
    assert evidence(run, "overflow")[6] == ("inf", pytest.approx(math.log(21) + 0.46, rel=0.01))
