"""torch modules in 16 bits: the layer at fault is named, and the program is left as it is."""

import textwrap

import pytest
from watching import alone, assert_same, limits, watch, write

from harness import ROOT

pytestmark = pytest.mark.needs("torch")

# Installed, so that only the modules are watched and none of their lines.
ZOO = """
import torch
from torch import nn

class NarrowNorm(nn.Module):
    def forward(self, x):
        return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-5)

class OnePassNorm(nn.Module):
    def forward(self, x):
        mean = x.mean(-1, keepdim=True)
        variance = (x * x).mean(-1, keepdim=True) - mean * mean
        return (x - mean) * variance.clamp(min=0.01).rsqrt()

class Rotary(nn.Module):
    def forward(self, x):
        angles = torch.arange(len(x), dtype=x.dtype)[:, None]
        return x * angles.cos()

class Pool(nn.Module):
    def forward(self, x):
        total = torch.zeros_like(x[0])
        for row in x:
            total += row
        return total / len(x)

class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.branch = nn.Identity()
    def forward(self, x):
        limit = torch.finfo(x.dtype).max - 1000
        return (x + self.branch(x)).clamp(-limit, limit)

class Gelu(nn.Module):
    def forward(self, x):
        return 0.5 * x * (1 + torch.tanh(0.8 * (x + 0.045 * x**3)))

def stack(**layers):
    model = nn.Sequential()
    for name, layer in layers.items():
        model.add_module(name, layer)
    return model

def broken():
    torch.manual_seed(0)
    x, head = torch.randn(900, 64), lambda: nn.Linear(64, 64)
    yield stack(gelu=Gelu(), norm=NarrowNorm(), head=head()), 200 * x[:8], torch.half
    yield stack(inner=stack(one_pass=OnePassNorm()), head=head()), 60 + x[:8], torch.bfloat16
    yield stack(rotary=Rotary(), head=head()), x, torch.bfloat16
    yield stack(pool=Pool()), 1 + x.abs(), torch.bfloat16
    body = stack(first=Residual(), second=Residual(), norm=nn.LayerNorm(64))
    yield stack(body=body, head=head()), 15000 * x[:8], torch.half
"""
RUN = """
import copy, torch, zoo
for number, (wide, x, dtype) in enumerate(zoo.broken()):
    model, x = copy.deepcopy(wide).to(dtype), x.to(dtype)
    exec(FIXES[number])
    got = model(x).float()
    want = wide(x.float())
    print(((got - want).norm() / want.norm()).item() < 0.01)
"""


def installed(folder):
    write(folder, ZOO, "site-packages/zoo.py")
    return {"PYTHONPATH": str(folder / "site-packages")}


@pytest.mark.parametrize("options", [[], ["--include", "zoo"]])
def test_the_first_innermost_layer_is_named_and_its_fix_works(tmp_path, options):
    env = installed(tmp_path)
    write(tmp_path, "FIXES = [''] * 5" + RUN)
    run = watch(tmp_path, "program.py", env=env, options=options)
    assert run.stderr == "False\n" * 5
    found = [f for f in run.findings() if "layer" in f["evidence"]]
    facts = [(f["rule"], *map(f["evidence"].get, ("layer", "op", "inherited_by"))) for f in found]
    assert facts == [
        ("overflow", "norm", "mul", 1),
        ("layer-drift", "inner.one_pass", "sub", 1),
        ("layer-drift", "rotary", "arange", 1),
        ("layer-drift", "pool", "add_", 0),
        ("overflow", "body.first", "add", 4),
    ]
    assert "torch.rsqrt((x * x)" in found[0]["snippet"]
    assert found[0]["trace"][0]["location"]["path"] == "program.py"
    assert found[4]["evidence"]["also_in"] == ["body.second"]
    assert run.table("layers")[0]["headroom"] == "none"
    if not options:
        assert len(run.findings()) == len(found)
        fixes = [textwrap.dedent(f["fix"].partition("\n\n")[2]) for f in found]
        write(tmp_path, f"FIXES = {fixes!r}" + RUN)
        repaired = alone(tmp_path, "program.py", env=env)
        assert repaired.stdout == "True\n" * 5


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_every_column_of_a_large_layer_is_compared(tmp_path, mode):
    source = f"""
        import torch, zoo
        torch.manual_seed(0)
        for bias in (True, False):
            sound, loud = (torch.nn.Linear(512, 4500, bias).half() for _ in range(2))
            loud.weight.data[-1] = 200
            with torch.{mode}():
                zoo.stack(sound=sound)(torch.ones(3, 512).half())
                zoo.stack(**{{f"loud_{{bias}}": loud}})(torch.ones(3, 512).half())
    """
    run = watch(tmp_path, write(tmp_path, source), env=installed(tmp_path))
    found = [f["evidence"] for f in run.findings()]
    assert [name for each in found for name in (each["layer"], *each.get("also_in", ()))] == [
        "loud_True",
        "loud_False",
    ]
    assert [each["want"] for each in found] == pytest.approx([512 * 200] * len(found), abs=1)
    errors = [row["error"] for row in run.table("all_layers") if row["layer"] == "sound"]
    assert errors
    assert all(0 < error < 0.002 for error in errors)


def test_one_batch_in_hundreds(tmp_path):
    source = """
        import torch, zoo
        class Energy(torch.nn.Module):
            def forward(self, ids):
                x = torch.full((4, 64), 1.0).half() * ids
                return x / (x * x).mean().sqrt()
        linear = torch.nn.Linear(64, 64).half()
        linear.weight.data.fill_(1)
        model, energy = zoo.stack(linear=linear, norm=zoo.NarrowNorm()), zoo.stack(energy=Energy())
        for batch in range(300):
            model(torch.full((2, 64), 9 if batch == 211 else 0.1).half())
            energy(300 if batch == 97 else 1)
    """
    run = watch(tmp_path, write(tmp_path, source), env=installed(tmp_path))
    found = [(f["evidence"]["layer"], f["evidence"]["op"]) for f in run.findings()]
    assert found == [("energy", "*"), ("norm", "mul")]


def test_a_sharp_softmax_counts_only_if_it_reaches_the_models_result(tmp_path):
    source = """
        import torch
        class Attention(torch.nn.Module):
            def forward(self, x):
                return (x.flip(1) @ x.T + 3000).softmax(-1) @ x
        class Block(torch.nn.Module):
            def __init__(self, name, share):
                super().__init__()
                self.add_module(name, Attention())
                self.share = share
            def forward(self, x):
                return (1 - self.share) * x + self.share * next(self.children())(x)
        torch.manual_seed(0)
        x = torch.randn(64, 64)
        x = (x - x.mean(1, keepdim=True)).bfloat16()
        Block("faint", 0.01)(x), Block("loud", 1)(x)
    """
    run = watch(tmp_path, write(tmp_path, source))
    assert [f["evidence"]["layer"] for f in run.findings("layer-drift")] == ["loud"]


def test_healthy_models_are_silent_and_run_bit_for_bit(tmp_path):
    source = """
        import hashlib, traceback, warnings
        import torch
        from torch import nn
        from torch.utils.checkpoint import checkpoint
        from torch.utils.flop_counter import FlopCounterMode

        warnings.simplefilter("ignore")
        def show(*tensors):
            values = [tensor.detach().double().flatten() for tensor in (*tensors, torch.rand(1))]
            print(hashlib.md5(torch.cat(values).numpy().tobytes()).hexdigest())

        class Cached(nn.Module):
            def __init__(self):
                super().__init__()
                self.project, self.cache, self.calls = nn.Linear(32, 32), [], 0
            def forward(self, x):
                self.calls += 1
                self.cache.append(checkpoint(self.project, x, use_reentrant=False))
                scores = x @ torch.cat(self.cache, 1).mT
                mask = torch.zeros_like(scores)
                mask[:, :, 1] = torch.finfo(scores.dtype).min
                return (scores - 20 + mask).softmax(-1) @ torch.cat(self.cache, 1)

        class Recurrent(nn.Module):
            def __init__(self):
                super().__init__()
                self.lstm = nn.LSTM(32, 32, batch_first=True)
            def forward(self, x):
                return self.lstm(x)[0]

        def models():
            yield nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
            yield nn.Sequential(nn.Conv1d(6, 6, 3), nn.BatchNorm1d(6), nn.ReLU(True), nn.Dropout())
            yield nn.Sequential(nn.Linear(32, 32), nn.GELU(), nn.Flatten(), nn.Linear(192, 1))
            yield Cached()

        torch.manual_seed(0)
        for dtype in (torch.float16, torch.bfloat16):
            for model in (*models(), Recurrent()):
                model.to(dtype).register_forward_hook(lambda *_: print("hook"))
                x = torch.randn(4, 6, 32).to(dtype)
                model(x).float().sum().backward()
                with torch.inference_mode():
                    y = model.eval()(torch.cat([x, x, x]) if type(model) is not Cached else x)
                grads = [p.grad for p in model.parameters() if p.grad is not None]
                show(y, *model.state_dict().values(), *grads)
            print(getattr(model, "calls", 0))
            for model in list(models())[:3]:
                optimizer = torch.optim.AdamW(model.parameters())
                for step in range(10):
                    with torch.autocast("cpu", dtype):
                        loss = model(torch.randn(4, 6, 32)).float().square().mean()
                    optimizer.zero_grad(), loss.backward(), optimizer.step()
                show(loss, *model.state_dict().values())

        model, x = next(models()).bfloat16().eval(), torch.ones(1, 6, 32).bfloat16()
        with FlopCounterMode(display=False) as counter:
            model(x)
        print(counter.get_total_flops())
        model = nn.Sequential(nn.Linear(32, 8), nn.Tanh()).bfloat16()
        def backend(graph, inputs):
            print(graph.code)
            return graph
        show(nn.Sequential(torch.compile(model, backend=backend, fullgraph=True), nn.ReLU())(x))
        show(torch.jit.script(model)(x), torch.jit.trace(model, x)(x), torch.vmap(model)(x))
        try:
            nn.Sequential(nn.Linear(3, 3)).bfloat16()(x)
        except RuntimeError:
            traceback.print_exc()
        print(torch._C._len_torch_dispatch_stack())
        print(nn.Linear(4, 4).half().to("meta")(torch.ones(4, dtype=torch.half, device="meta")))
    """
    write(tmp_path, source)
    run = assert_same(tmp_path, "program.py")
    assert (run.alarms(), run.report["unchecked"]) == ([], [])
    assert len(run.table("layer_error")) > 20
    assert limits(run)["Linear (1 call)"] == "not judged: the tensor is on the meta device"


def test_without_numpy_the_layers_are_still_judged(tmp_path):
    source = """
        import sys
        sys.modules["numpy"] = None
        import torch, zoo
        zoo.stack(norm=zoo.NarrowNorm())(torch.full((2, 64), 300.0).half())
    """
    run = watch(tmp_path, write(tmp_path, source), env=installed(tmp_path))
    assert [f["evidence"]["layer"] for f in run.findings()] == ["norm"]
    assert [each["reason"] for each in run.report["unchecked"]] == [
        "judging them needs numpy: install it there"
    ]


def test_the_example_and_its_repair():
    folder = ROOT / "examples" / "models"
    run = watch(folder, "faulty.py")
    (finding,) = run.findings()
    assert (finding["rule"], finding["evidence"]["layer"]) == ("overflow", "norm")
    assert [row["layer"] for row in run.table("layers") if row["headroom"] == "none"] == ["norm"]
    assert watch(folder, "repaired.py").status == 0
