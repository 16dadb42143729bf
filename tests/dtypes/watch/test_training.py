"""What is lost in training: in the backward pass, in an optimizer, and in running statistics."""

import pytest
from watching import assert_marks, assert_same, write

pytestmark = pytest.mark.needs("torch")

PROGRAM = """
    import torch
    from torch import nn, optim
    torch.manual_seed(0)
    x = torch.randn(64, 8)
    def new(dtype=torch.float32):
        return nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 2)).to(dtype)

    # Long enough in float32 to take the fast paths, which must end with the cast.
    model = new()
    model[0].weight.data.fill_(1)
    for dtype in [torch.float32] * 40 + [torch.float16]:
        loud = torch.full((2, 8), 3e4).to(dtype)
        loud * loud  # overflow
        loud.pow(2)  # overflow
        model[0].to(dtype)(loud)  # overflow

    models = [new(torch.bfloat16) for _ in range(4)]
    slow = optim.AdamW(models[0].parameters(), 1e-5, foreach=True)
    enclosed = optim.RMSprop(models[1].parameters(), 1e-6)
    quick, warmed = (optim.Adam(each.parameters(), 1e-2) for each in models[2:])
    warm_up = optim.lr_scheduler.LinearLR(warmed, 1e-4, total_iters=8)
    slow.register_step_post_hook(lambda *_: print("hook"))
    def backward(model):
        model.zero_grad(), model(x.bfloat16()).float().square().mean().backward()
    for step in range(12):
        list(map(backward, models))
        slow.step()  # absorbed
        enclosed.step(lambda: backward(models[1]))  # absorbed
        quick.step(), warmed.step(), warm_up.step()
    print([sum(p.double().sum().item() for p in each.parameters()) for each in models])

    small = torch.tensor([2**-10, 0]).half().requires_grad_()
    (1 / small[0]).backward()  # overflow
    torch.autograd.grad((small[0] / 16).rsqrt(), small)  # overflow
    torch.autograd.grad(small.sqrt().sum(), small)
    (new(torch.half)(x.half()).float().sum() * 4096).backward()  # overflow

    model, scale = new(), 2.0**22
    optimizer = optim.SGD(model.parameters(), 0)
    def loss():
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.half):
            return model(x).float().mean()
    for step in range(8):
        (loss() * scale).backward()
        if all(p.grad.isfinite().all() for p in model.parameters()):
            optimizer.step()
        else:
            scale /= 4
    scaler = torch.amp.GradScaler("cpu", 2.0**30)
    scaler.scale(loss()).backward(), scaler.step(optimizer)
    print(scale, small.grad, torch.rand(1))

    norm = nn.BatchNorm1d(8).half()
    norm(x.half())
    norm(3000 * x.half())  # overflow

    table = torch.zeros(2, 600).bfloat16()
    table[0] = torch.arange(600)  # cast
    table[1].copy_(torch.arange(600))  # cast
    averages, live = [torch.ones(4).bfloat16()], [torch.full((4,), 2.0).bfloat16()]
    slow, usual = (nn.BatchNorm1d(8, momentum=each).bfloat16() for each in (0.001, 0.1))
    for step in range(100):
        slow((3 * x).bfloat16() / 2)  # absorbed
        usual((5 + 3 * torch.randn(64, 8)).bfloat16())
        torch._foreach_lerp_(averages, live, 0.001)  # absorbed
"""


def test_faults_are_found_and_results_stay_bit_for_bit(tmp_path):
    program = write(tmp_path, PROGRAM)
    run = assert_same(tmp_path, "program.py")
    assert_marks(run, program)
    by_op = {finding["evidence"].get("op"): finding["evidence"] for finding in run.findings()}
    assert by_op["ReciprocalBackward0"]["want"] == -(2**20)
    assert (by_op["AddmmBackward0"]["layer"], by_op["AddmmBackward0"]["want"]) == ("2", 64 * 4096)
    assert by_op["AdamW.step"]["lost"] > 0.9
    assert "running_var of BatchNorm1d overflows in float16" in [
        finding["message"] for finding in run.findings()
    ]
