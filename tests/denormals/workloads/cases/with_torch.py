import torch

torch.set_num_threads(2)
torch.manual_seed(0)
WEIGHTS = torch.nn.Parameter(torch.randn(1 << 18))
OPTIMIZER = torch.optim.Adam([WEIGHTS])
WEIGHTS.grad = torch.zeros_like(WEIGHTS)
OPTIMIZER.step()
# Where a long run leaves the moments of weights that get no gradient.
OPTIMIZER.state[WEIGHTS]["exp_avg"].fill_(1e-40)
OPTIMIZER.state[WEIGHTS]["exp_avg_sq"].fill_(1e-40)
SUBNORMAL = torch.full((1 << 20,), 1e-40)


def train():
    WEIGHTS.grad.zero_()
    OPTIMIZER.step()  # adam
    return WEIGHTS


def clean_in_mkl():
    return torch.exp(WEIGHTS.detach()).sqrt()


def flushes_too_late():
    torch.set_flush_denormal(True)
    SUBNORMAL / 1.25
