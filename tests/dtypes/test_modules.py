"""torch modules, as classes and as instances."""

import runpy

import pytest

from harness import check
from opcheck.dtypes.audit.adapters import ADAPTERS
from opcheck.dtypes.audit.scope import make_scope
from opcheck.dtypes.audit.user_operators import audit_function
from opcheck.errors import OpcheckError

pytestmark = [pytest.mark.slow, pytest.mark.needs("torch")]

MODULES = """
import torch

class Narrow(torch.nn.Module):
    def __init__(self, hidden_size, variance_epsilon=1e-6):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.randn(hidden_size))
        self.variance_epsilon = variance_epsilon

    def normalised(self, x):
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + self.variance_epsilon)

    def forward(self, x):
        return self.normalised(x) * self.gain

class OnePlusGain(Narrow):
    def forward(self, x):
        return (self.normalised(x.float()) * (1 + self.gain.float())).to(x.dtype)

class Configured(Narrow):
    def __init__(self, config):
        super().__init__(config.width)

narrow = Narrow(320)
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("modules") / "layers.py"
    path.write_text(MODULES)
    return path


def audit(module, op):
    result = audit_function(
        module, ADAPTERS["torch"], make_scope([op], [], None, None, 0), timeout=20
    )
    assert not result.unchecked
    return result


def test_an_instance_is_audited_at_its_own_width_with_torchs_arrays(source, assert_reproduced):
    run = check("dtype-audit", f"--call={source}:narrow", "--op=rms_norm", "--dtype=f16")
    (finding,) = run.findings()
    assert (finding["rule"], finding["evidence"]["shape"]) == ("narrow-accumulator", [320])
    assert "320, with eps = 1e-06" in run.report["notices"][-1]
    assert_reproduced([finding])


def test_the_standard_repair_passes_as_a_class_and_as_an_instance_that_stays_as_it_was(source):
    repaired = runpy.run_path(str(source))["OnePlusGain"]
    instance = repaired(96, 1e-3)
    before = instance.gain.tolist()
    for result in (audit(repaired, "rms_norm"), audit(instance, "rms_norm")):
        assert [(f.evidence["dtype"], f.severity) for f in result.findings()] == [
            ("float64", "note")
        ]
        assert "1 + weight" in result.notices[0]
    assert instance.gain.tolist() == before and instance.training


@pytest.mark.parametrize(
    ("source", "op"),
    [
        ("nn.LayerNorm", "layer_norm"),
        ("nn.RMSNorm(48)", "rms_norm"),
        ("nn.GroupNorm", "group_norm"),
        ("nn.GroupNorm(3, 12, eps=1e-3)", "group_norm"),
        ("nn.Softmax", "softmax"),
    ],
)
def test_torchs_own_modules_have_no_errors(source, op):
    from torch import nn

    result = audit(eval(source, {"nn": nn}), op)
    assert [f for f in result.findings() if f.severity == "error"] == []
    assert len(list(result.checked())) == 4


def test_a_class_that_needs_more_than_a_width_is_refused(source):
    with pytest.raises(OpcheckError, match="it needs config"):
        audit(runpy.run_path(str(source))["Configured"], "rms_norm")


def test_a_weight_may_be_a_buffer_and_a_module_may_be_scripted():
    import torch

    buffered = torch.nn.RMSNorm(48, elementwise_affine=False)
    del buffered.weight
    buffered.register_buffer("weight", torch.full([48], 3.0))
    for module in (buffered, torch.jit.script(torch.nn.RMSNorm(48, 1e-5))):
        assert [f for f in audit(module, "rms_norm").findings() if f.severity != "note"] == []


def test_a_function_that_refuses_numpys_arrays_gets_torchs():
    import torch

    scope = make_scope(["softmax"], ["float32"], None, None, 0)
    result = audit_function(lambda x: torch.softmax(x, -1), None, scope, timeout=20)
    assert list(result.checked()) and result.notices == ("It is given torch's arrays.",)
