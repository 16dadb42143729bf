"""`dtype-audit --onnx` on two real models: its cost, and its converted model beside two others.

The cost is that of the whole command, over a process that loads the model and runs it once.
Errors are measured on sentences that the audit did not see, in onnx's ReferenceEvaluator, which
computes in real float16. The models are downloaded by name.
"""

import functools
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from _timing import best_seconds
from huggingface_hub import hf_hub_download
from onnx.reference import ReferenceEvaluator
from onnxruntime.transformers.float16 import DEFAULT_OP_BLOCK_LIST, convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from opcheck.dtypes.graph import building, loading
from opcheck.dtypes.graph.search import KeepSearch
from opcheck.dtypes.graph.trials import Trials
from opcheck.dtypes.graph.writing import write_model
from opcheck.models.samples import find_samples

SEEN = ["The quick brown fox jumps over the lazy dog.", "Translate to German: how old are you?"]
UNSEEN = [
    "Summarize: after a week of storms the harbour reopened on Friday, and the 14 boats that had "
    "waited outside came in one behind the other, low in the water, long before dawn.",
    "Is 91 a prime number?",
]
THRESHOLD = 512
RUN_ONCE = """
import sys, numpy, onnxruntime
onnxruntime.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))
"""


class Encoder(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.model = transformers.T5EncoderModel.from_pretrained(name, dtype=torch.float32)

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def export_encoder(name, path):
    names, ids = ["input_ids", "attention_mask"], torch.arange(2, 18).reshape(2, 8)
    axes = {key: {0: "batch", 1: "tokens"} for key in names}
    options = {"input_names": names, "dynamic_axes": axes, "opset_version": 17, "dynamo": False}
    torch.onnx.export(Encoder(name).eval(), (ids, (ids < 16).long()), path, **options)
    return path


def tokens(name, session, sentences):
    tokenize = transformers.AutoTokenizer.from_pretrained(name)
    batch = tokenize(sentences, padding=True, return_tensors="np", return_token_type_ids=True)
    return {value.name: batch[value.name] for value in session.get_inputs()}


def cost(model, sample):
    audit = [Path(sys.executable).with_name("opcheck"), "dtype-audit", "--fail-on", "never"]
    run = functools.partial(subprocess.run, check=True, capture_output=True)
    contenders = {
        "audit": lambda: run([*audit, "--onnx", model, "--input", sample]),
        "once": lambda: run([sys.executable, "-c", RUN_ONCE, model, sample]),
    }
    ours, peer = best_seconds(contenders, rounds=2).values()
    return f"{ours:.1f} s, {ours / peer:.1f}× loading and running once ({peer:.2f} s)"


def above_threshold(trials):
    found = trials.diagnosis
    return {
        node
        for node in trials.network.narrow_nodes
        if any(found.peaks.get(e, 0) > THRESHOLD or e in found.masks for e in node.narrow)
    }


def convert_by(choose, model, sample, out):
    """Both choices of nodes go through opcheck's writer, so that only the choice differs."""
    loaded = loading.load(model)
    inputs = find_samples(loaded.proto.graph, [("", sample)], {})
    trials = Trials(building.build(loaded, inputs.names, None), inputs.samples)
    network, kept = trials.network, choose(trials)
    write_model(network, kept, out, external=False)
    return f"{len(kept)} of {len(network.nodes)}"


def convert_by_runtime(model, sample, out):
    original = onnx.load(model)
    kept = sum(node.op_type in DEFAULT_OP_BLOCK_LIST for node in original.graph.node)
    converted = OnnxModel(convert_float_to_float16(original, keep_io_types=True))
    converted.topological_sort()
    onnx.save(converted.model, out)
    return f"{kept}"


CONVERTERS = {
    "opcheck": functools.partial(convert_by, lambda trials: KeepSearch(trials).run()),
    f"threshold of {THRESHOLD}": functools.partial(convert_by, above_threshold),
    "ONNX Runtime's converter": convert_by_runtime,
}

warnings.simplefilter("ignore")
np.seterr(all="ignore")
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
with tempfile.TemporaryDirectory() as folder:
    sample, out = Path(folder, "sample.npz"), Path(folder, "out.onnx")
    minilm, flan = "Xenova/all-MiniLM-L6-v2", "google/flan-t5-small"
    models = {
        minilm: Path(hf_hub_download(minilm, "onnx/model.onnx")),
        flan: export_encoder(flan, Path(folder, "flan.onnx")),
    }
    for name, model in models.items():
        session = onnxruntime.InferenceSession(model)
        print(name)
        for sentences in ([" ".join(UNSEEN * 2)] * 8, SEEN):
            np.savez(sample, **(inputs := tokens(name, session, sentences)))
            print("  {} × {} tokens:".format(*inputs["input_ids"].shape), cost(model, sample))
        unseen = tokens(name, session, UNSEEN)
        expected = session.run(None, unseen)[0]
        for title, convert in CONVERTERS.items():
            kept = convert(model, sample, out)
            got = ReferenceEvaluator(str(out)).run(None, unseen)[0]
            error, padded = (
                np.linalg.norm((got - expected)[at]) / np.linalg.norm(expected[at])
                for at in (unseen["attention_mask"] == 1, ...)
            )
            size = out.stat().st_size / 1e6
            print(f"  {title}: {kept} nodes kept, {size:.0f} MB,", end=" ")
            print(f"error {error:.2%}, or {padded:.2%} with the padding")
