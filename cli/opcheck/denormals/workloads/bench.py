"""bench-denormals for each kind of workload."""

import importlib.util
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from opcheck.denormals.workloads import stdin
from opcheck.denormals.workloads.callables import CallWorkload
from opcheck.denormals.workloads.judging import exposure, flushing, modes, speed
from opcheck.denormals.workloads.judging.answers import Answer
from opcheck.denormals.workloads.preload import find_library
from opcheck.denormals.workloads.programs import ProgramWorkload
from opcheck.denormals.workloads.sessions import Workload
from opcheck.denormals.workloads.study import Settings, measure
from opcheck.errors import MissingExtraError, OpcheckError
from opcheck.files import writing
from opcheck.process import find_interpreter, find_program
from opcheck.report import Extent, Key, Report, Severity, coverage, display_path

_NOT_PROGRAMS = {".py": "-- python {0}, or --call {0}:NAME", ".onnx": "--onnx {0}"}


def answer_questions(workload: Workload, settings: Settings) -> list[Answer]:
    study = measure(workload, settings)
    answers = [
        question.judge(workload.subject, study) for question in (exposure, speed, flushing, modes)
    ]
    has_alarm = any(f.severity != Severity.NOTE for answer in answers for f in answer.findings)
    if not (has_alarm or any(answer.has_verdict or answer.unchecked for answer in answers)):
        advice = "raise --budget" if settings.locate else "drop --no-locate, or raise --budget"
        answers[0].not_checked(
            f"neither its speed, its exposure nor its result could be judged: {advice}"
        )
    return answers


def to_report(answers: Sequence[Answer], notices: Sequence[str] = ()) -> Report:
    limits = [limit for answer in answers for limit in answer.limits]
    unchecked = tuple(item for answer in answers for item in answer.unchecked)
    tables = [table for answer in answers for table in answer.tables]
    settled = tuple(answer.unit for answer in answers if answer.is_settled)
    return Report(
        command="bench-denormals",
        findings=tuple(finding for answer in answers for finding in answer.findings),
        tables=(*tables, *([coverage(limits)] if limits else [])),
        unchecked=unchecked,
        extent=Extent(checked=() if unchecked else settled, searched=()),
        notices=tuple(notices),
        conclusion=" ".join(answer.sentence for answer in answers if answer.sentence),
    )


def bench_call(spec: str, settings: Settings) -> Report:
    python, key = find_interpreter(settings.python), Key.of_callable(spec)
    call = CallWorkload(
        key, {"call": spec}, python, find_library(), settings.timeout, settings.result_files
    )
    return to_report(answer_questions(call, settings))


def bench_program(argv: Sequence[str], folder: Path, settings: Settings) -> Report:
    """The program runs in `folder`."""
    advice = _NOT_PROGRAMS.get(Path(argv[0]).suffix.lower())
    if advice and not find_program(argv[0]):
        raise OpcheckError(f"{argv[0]} is not a program: use {advice.format(argv[0])}")
    library, timeout = find_library(), settings.timeout
    with settings.progress("Reading stdin", None):
        given = stdin.read_for(argv, folder, timeout)
    program = ProgramWorkload(tuple(argv), library, timeout, given, folder, settings.result_files)
    report = to_report(answer_questions(program, settings))
    return replace(report, extent=replace(report.extent, program=program.subject.program))


def bench_model(
    path: Path, files: Mapping[str, Path], dims: Mapping[str, int], settings: Settings
) -> Report:
    library, python = find_library(), find_interpreter(settings.python)
    needed = ("onnx", "onnxruntime") if python == sys.executable else ("onnx",)
    if not all(map(importlib.util.find_spec, needed)):
        raise MissingExtraError("--onnx", "onnx")
    from opcheck.denormals.workloads import graphs
    from opcheck.models.inputs import build_inputs

    subject, (model, stored) = Key(file=display_path(path)), graphs.read_model(path)
    arrays, notices = build_inputs(model.graph, files, dims)
    with TemporaryDirectory() as folder:
        saved = Path(folder, "inputs.npz")
        with writing(saved):
            np.savez(saved, *arrays.values())
        target = {"model": str(path.absolute()), "inputs": list(arrays), "arrays": str(saved)}
        call = CallWorkload(subject, target, python, library, settings.timeout)
        answers = answer_questions(call, settings)
        answers.append(graphs.judge_weights(subject, stored, answers))
        if settings.locate:
            with settings.progress("Following the graph", None):
                answers.append(graphs.locate_nodes(model, stored, call, exposure=answers[0]))
    return to_report(answers, notices)
