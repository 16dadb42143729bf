"""What bench-denormals can find."""

from opcheck.report import Rule, Severity

DENORMAL_SLOWDOWN = Rule(
    name="denormal-slowdown",
    severity=Severity.WARNING,
    summary="Subnormals make this code slower on this CPU",
    meaning="In paired runs, the slowdown's whole 99% confidence interval lies above 1.05×.",
    why=(
        "Many CPUs and math libraries handle subnormal numbers on a slow path. The code stays "
        "correct, so no test fails: it only turns slow once its data has decayed far enough."
    ),
    example="for (size_t i = 0; i < n; i++)\n  state = 0.99f * state + x[i]; /* x falls silent */",
    fix=(
        "Flush subnormals around the hot code, with opcheck.flush_denormals() in Python or "
        "OPCHECK_FLUSH_SCOPE from opcheck.h in C, or stop the values from decaying that far."
    ),
)

DENORMAL_EXPOSURE = Rule(
    name="denormal-exposure",
    severity=Severity.WARNING,
    summary="The code computes with subnormals",
    meaning=(
        "An instruction here reads or produces a subnormal number while flushing is off, whether "
        "or not this CPU is slow at it. Unless it clearly takes over 1% of the time, it is a note."
    ),
    why=(
        "The penalty depends on the CPU. Code that runs at full speed on an AMD or Arm laptop can "
        "be many times slower on an Intel server."
    ),
    example="exp_avg_sq.mul_(0.999)  # with no gradient, this decays below 1.2e-38",
    fix=(
        "Flush subnormals on every thread that runs this code, or keep the values out of that "
        "range: clamp them to zero, or add a small offset."
    ),
)

FLUSH_CHANGES_RESULT = Rule(
    name="flush-changes-result",
    severity=Severity.WARNING,
    summary="Flushing subnormals changes the result",
    meaning=(
        "Flushing changes the result by more than rounding errors, and by more than repeating the "
        "run does. A smaller change is a note."
    ),
    why=(
        "A flushed value is exactly zero. Dividing by it, taking its logarithm or scaling it back "
        "up turns an error of 1e-38 into a wrong answer, an infinity or a NaN."
    ),
    example="p = np.exp(scores)  # all near 1e-42\np / p.sum()         # 0 / 0 once flushed",
    fix=(
        "Rescale so that the values that matter stay normal, for instance by working with "
        "logarithms, or flush only around the code that does not need them."
    ),
)

MIXED_THREAD_MODES = Rule(
    name="mixed-thread-modes",
    severity=Severity.WARNING,
    summary="Some working threads flush subnormals and others do not",
    meaning="Threads of one process did arithmetic at the same time in different flush modes.",
    why=(
        "The mode belongs to a thread, and a pool keeps the mode that it was started in. Its "
        "share of the work stays slow, and the result depends on how the work was split."
    ),
    example="x @ x                           # starts the pool\ntorch.set_flush_denormal(True)  # "
    "reaches this thread only",
    fix=(
        "Set the mode before the first parallel operation, or use "
        'opcheck.flush_denormals(threads="all").'
    ),
)

MODE_CHANGED = Rule(
    name="mode-changed",
    severity=Severity.WARNING,
    summary="The code leaves the flush mode changed, or undoes the mode under test",
    meaning=(
        "A thread's flush mode after the call is not what it was before, or the workload turned "
        "flushing off again in a run that was meant to have it on."
    ),
    why=(
        "The mode outlives the code that set it. Unrelated code on that thread then loses its "
        "subnormals, or loses the flushing that its caller asked for."
    ),
    example="_MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);\nprocess(block);\nreturn; /* still on */",
    fix=(
        "Save the mode and put back what was there, as opcheck.flush_denormals() and "
        "OPCHECK_FLUSH_SCOPE from opcheck.h do."
    ),
)

RULES: tuple[Rule, ...] = (
    DENORMAL_SLOWDOWN,
    DENORMAL_EXPOSURE,
    FLUSH_CHANGES_RESULT,
    MIXED_THREAD_MODES,
    MODE_CHANGED,
)
