"""The rules of the sizes family."""

from opcheck.report import Rule, Severity

BUILD_BREAK = Rule(
    name="build-break",
    severity=Severity.ERROR,
    summary="The code builds for the 64-bit baseline and not for the target",
    meaning="clang accepts the file for the 64-bit baseline and rejects it for the target. If the "
    "project builds with -Werror, a warning that it enables and that fires only on the target "
    "counts too.",
    why="int64_t, long and size_t have one width on 64-bit Linux, so braces, overloads and "
    "templates that mix them compile there and nowhere else.",
    example="uint64_t rows = ...;\nsize_t shape[] = {rows, 4};  // narrowing in braces",
    fix="Check the range, then convert: opcheck::narrow<size_t>(rows) from opcheck.h. A bare cast "
    "mends the build and keeps the fault.",
)

SIZE_TRUNCATION = Rule(
    name="size-truncation",
    severity=Severity.WARNING,
    summary="An implicit conversion cuts a size on the target",
    meaning="An implicit conversion narrows only on the target, is not shown to fit, and is used "
    "as a size: allocated, returned, stored or passed on.",
    why="The upper 32 bits vanish without a word. The buffer comes out small while the loops that "
    "fill it keep the true count.",
    example="size_t count = 1;\nfor (int64_t dim : shape) count *= dim;  // 65536 x 65536 gives 0",
    fix="Check the range first, or use opcheck_to_size(), opcheck_size_mul() or "
    "opcheck::narrow<T>() from opcheck.h.",
)

UNCHECKED_CAST = Rule(
    name="unchecked-cast",
    severity=Severity.WARNING,
    summary="A cast cuts a size and nothing checks its range",
    meaning="An explicit cast narrows only on the target, is not shown to fit, and is used as a "
    "size. Or a cast to int, on any target, then sizes an allocation or is passed as a "
    "pointer-sized size.",
    why="A cast silences the compiler and changes nothing else: the value is cut just the same.",
    example="const int r = static_cast<int>(rows);\nEigen::ArrayXf scale(r);",
    fix="Check the range before the cast, compare the result with the original after it, or use "
    "opcheck::narrow<T>() or opcheck_to_size() from opcheck.h.",
)

SIZE_OVERFLOW = Rule(
    name="size-overflow",
    severity=Severity.WARNING,
    summary="A size is multiplied in 32 bits and can wrap",
    meaning="A product computed in 32 bits can wrap, and then sizes an allocation, is widened, or "
    "is returned as a size.",
    why="Factors that each fit give a product that does not. Widening the result comes too late "
    "to bring the lost bits back.",
    example="float *grid = malloc(rows * cols * sizeof(float));",
    fix="Multiply with opcheck_size_mul() from opcheck.h or __builtin_mul_overflow(). Where the "
    "result is meant to have 64 bits, widen a factor before multiplying.",
)

FORMAT_WIDTH = Rule(
    name="format-width",
    severity=Severity.WARNING,
    summary="A format string assumes a 64-bit long or size_t",
    meaning="A printf or scanf conversion matches its argument on the baseline and has another "
    "width on the target.",
    why="printf takes four bytes of an eight-byte argument, and misreads every argument after it.",
    example='int64_t n = ...;\nprintf("%ld\\n", n);',
    fix="Use PRId64 and PRIu64 from <inttypes.h> for 64-bit integers, and %zu for size_t.",
)

SHIFT_WIDTH = Rule(
    name="shift-width",
    severity=Severity.WARNING,
    summary="A shift assumes a 64-bit long or size_t",
    meaning="A value that has 64 bits on the baseline and 32 on the target is shifted by a count "
    "that reaches 32 or more.",
    why="The shift is undefined. x86 takes the count modulo 32, so 1L << 40 can give 256.",
    example="uint64_t bit = 1UL << (k & 63);",
    fix="Shift a 64-bit value: UINT64_C(1) << k.",
)

POINTER_WIDTH = Rule(
    name="pointer-width",
    severity=Severity.WARNING,
    summary="A cast between a pointer and an integer assumes that both have 64 bits",
    meaning="A 64-bit integer becomes a 32-bit pointer and is not shown to fit, or a pointer "
    "becomes an integer that is too narrow only on the target, such as long on 64-bit Windows.",
    why="The upper half of the handle or address is lost, so the value does not come back.",
    example="void *handle(uint64_t id) { return (void *)id; }",
    fix="Keep addresses in uintptr_t, and check that any other integer is at most UINTPTR_MAX.",
)

SHAPE_TOO_LARGE = Rule(
    name="shape-too-large",
    severity=Severity.ERROR,
    summary="A shape does not fit the target",
    meaning="The given shape's element count, size in bytes or axis split does not fit the "
    "target's size types.",
    why="Unchecked size arithmetic wraps, so the operator runs on a smaller array than was asked "
    "for, or writes past the end of one.",
    example="opcheck build-check --arch x86 --shape 70000,70000",
    fix="Refuse such shapes with opcheck_shape_count() or opcheck_split_axis() from opcheck.h, "
    "or work in pieces.",
)

NARROWING = Rule(
    name="narrowing",
    severity=Severity.NOTE,
    summary="A value is narrowed where it is probably bounded",
    meaning="Any other narrowing that is not shown to fit, such as an index, offset or copy "
    "length within a buffer that exists, or a value that breaks only when it is negative.",
    why="A buffer that exists on the target has a size that fits, so its indexes fit too. That "
    "holds only while the sizes that made the buffer were checked.",
    example="memcpy(dst, src, count * sizeof(float));  // count is int64_t",
    fix="Usually nothing. Check the shape once, where the buffer is made.",
)

LAYOUT_CHANGE = Rule(
    name="layout-change",
    severity=Severity.NOTE,
    summary="A struct has another size or other offsets on the target",
    meaning="A struct's size or the offsets of its fields differ between the baseline and the "
    "target.",
    why="That is harmless in memory, and corrupts data once the struct is written to a file or "
    "shared with a process of the other width.",
    example="struct Header { uint32_t magic; uint64_t count; };  // 16 bytes, or 12 on x86",
    fix="If the struct leaves the process, use fixed-width fields with explicit padding, and "
    "assert its size.",
)

RULES: tuple[Rule, ...] = (
    BUILD_BREAK,
    SIZE_TRUNCATION,
    UNCHECKED_CAST,
    SIZE_OVERFLOW,
    FORMAT_WIDTH,
    SHIFT_WIDTH,
    POINTER_WIDTH,
    SHAPE_TOO_LARGE,
    NARROWING,
    LAYOUT_CHANGE,
)
