"""The worker that audits a model. ONNX Runtime may crash, so it stays out of the command."""

from collections.abc import Callable

import numpy as np

from opcheck.dtypes.graph import loading
from opcheck.dtypes.graph.audit import GraphReply, GraphRequest
from opcheck.dtypes.graph.building import build
from opcheck.dtypes.graph.causes import causes
from opcheck.dtypes.graph.conversion import checker_objection, convert
from opcheck.dtypes.graph.findings import GraphStudy, to_report
from opcheck.dtypes.graph.measures import tolerance
from opcheck.dtypes.graph.network import NONE_KEPT
from opcheck.dtypes.graph.search import KeepSearch
from opcheck.dtypes.graph.trials import Trials
from opcheck.errors import OpcheckError
from opcheck.guest.channel import Channel
from opcheck.guest.dtypes import FLOATS
from opcheck.guest.loading import LoadError
from opcheck.models.samples import find_samples


def serve(channel: Channel) -> None:
    request = channel.receive().decode(GraphRequest)
    try:
        channel.send(study(request, lambda stage: channel.send(GraphReply(stage))))
    except (OpcheckError, LoadError) as error:
        channel.send(GraphReply(failure=str(error)))
    except Exception:
        # Some models that run fail the checker, so it is asked only now.
        if not (objection := checker_objection(request.model)):
            raise
        channel.send(GraphReply(failure=f"{request.model}: a damaged ONNX model: {objection}"))


@np.errstate(all="ignore")
def study(request: GraphRequest, announce: Callable[[str], None] = lambda _: None) -> GraphReply:
    try:
        loaded = loading.load(request.model)
    except (OpcheckError, OSError) as error:
        raise OpcheckError(f"{request.model}: {getattr(error, 'strerror', error)}") from error
    writes_bfloat16 = request.draft and request.dtype == "bfloat16"
    raised = loading.raise_opset_for_bfloat16(loaded) if writes_bfloat16 else []
    inputs = find_samples(loaded.proto.graph, request.sources, request.dims)
    emulator = build(loaded, inputs.names, FLOATS.get(request.dtype or ""))
    dtype, notices = emulator.network.dtype, [*inputs.notices, *raised]

    announce(f"Emulating {dtype.name}")
    trials = Trials(emulator, inputs.samples)
    search, kept, refusal = KeepSearch(trials), None, ""
    if trials.worst(NONE_KEPT) > tolerance(dtype) or trials.diagnosis.proven or request.draft:
        announce("Choosing the nodes to keep in float32")
        kept = search.run()
    found = causes(trials, search, kept)
    if lacking := sorted({node.op for node in kept or () if not node.is_convertible}):
        notices.append(
            f"The model's opset has no {dtype.name} form of {', '.join(lacking)}, so those "
            "nodes stay in float32. Export with opset 22 or later to convert them."
        )

    if draft := request.draft:
        announce(f"Writing {draft.name}")
        try:
            notices += convert(trials, kept, request.model, loaded.data_files, draft)
        except OpcheckError as error:
            refusal = str(error)
    result = GraphStudy(trials, found, kept, bool(inputs.notices), request.convert_to, refusal)
    read = (*loaded.data_files, *(path for s in inputs.samples for _, path in s.files))
    return GraphReply(report=to_report(request.model, result, notices), files_read=read)
