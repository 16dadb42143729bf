"""What the functions of the C and C++ libraries, and of Python's array frameworks, do with sizes.

This is the only place where the analysis goes by a function's name. The project's own functions
are judged by their bodies.
"""

import enum
import functools
import re
from dataclasses import dataclass


class CallRole(enum.Enum):
    ALLOCATES = enum.auto()
    """Its integer arguments size new memory."""
    ALLOCATES_SHAPE = enum.auto()
    """So do the integers in an array that it is handed."""
    MEASURES = enum.auto()
    """It gives a dimension, the element count or the element size of an array that exists."""
    READS = enum.auto()
    """It fills a buffer from a file or stream, and returns no more than it was asked for."""
    WRITES = enum.auto()
    COPIES = enum.auto()
    """Its integers are lengths of buffers that exist."""
    PARSES = enum.auto()
    """It makes numbers from text, a stream or Python objects."""
    GETS_BYTE = enum.auto()
    """It returns the next byte of a file or stream."""
    TELLS = enum.auto()
    """It returns a position in a file."""
    SELECTS = enum.auto()
    """It picks a part of what its object holds."""
    GROWS = enum.auto()
    """Its result can be large if an argument comes from outside."""
    INFORMS = enum.auto()
    """What it returns or writes is a time, an id or a small count, and is no source."""
    IGNORES = enum.auto()
    """Its integers are not sizes, and neither is its result."""


@dataclass(frozen=True)
class LibraryCall:
    role: CallRole
    pattern: str
    """Matches the whole qualified name."""
    buffer: int = 0
    """The argument that is read into or written out; from the end if negative."""


_TORCH = r"(?:at|torch|c10)::"
_PADDLE = r"(?:paddle|phi)::(?:experimental::)?"
_PYBIND = r"(?:pybind11|nanobind)::"
_FACTORIES = r"(?:empty|zeros|ones|full|randn?)"
_CHECKED = r"(?:64|_s|_chk|_unlocked)?"

LIBRARY_CALLS = (
    # C, POSIX and Windows
    LibraryCall(CallRole.ALLOCATES, r"(?:[mcv]|re|aligned_|_aligned_(?:m|re)|_mm_m)alloc"),
    LibraryCall(CallRole.ALLOCATES, r"reallocarray|(?:posix_)?memalign|mmap(?:64)?|sbrk"),
    LibraryCall(CallRole.ALLOCATES, r"(?:Virtual|Heap|Global|Local)(?:Re)?Alloc"),
    LibraryCall(CallRole.READS, rf"(?:__)?fread{_CHECKED}"),
    LibraryCall(CallRole.READS, rf"_*(?:p?read|recv|recvfrom){_CHECKED}|gzread|ReadFile", 1),
    LibraryCall(CallRole.WRITES, rf"fwrite{_CHECKED}"),
    LibraryCall(CallRole.WRITES, r"_?p?write(?:64)?|send|sendto|gzwrite|WriteFile", 1),
    LibraryCall(CallRole.COPIES, rf"(?:__)?w?mem(?:cpy|move|set|cmp|chr|pcpy){_CHECKED}|bzero"),
    LibraryCall(CallRole.COPIES, rf"(?:__)?(?:strn(?:cpy|cat|\w*cmp|dup)|v?snprintf){_CHECKED}"),
    LibraryCall(CallRole.COPIES, r"fgets|qsort|bsearch|munmap|madvise|mprotect|m(?:un)?lock"),
    LibraryCall(CallRole.COPIES, r"cblas_[sdcz]{1,2}(?:copy|swap|axpy|scal|dot\w*|nrm2|asum)"),
    LibraryCall(CallRole.MEASURES, r"strn?len|wcslen|strc?spn"),
    LibraryCall(CallRole.PARSES, r"(?:__isoc\d+_)?(?:ato(?:[ilf]|ll)|strto\w+|v?[fs]?scanf)"),
    LibraryCall(CallRole.GETS_BYTE, r"f?getc(?:_unlocked)?|gzgetc"),
    LibraryCall(CallRole.TELLS, r"ftello?(?:64)?|_?lseek(?:64)?|_ftelli64|_?tell|_filelength"),
    LibraryCall(CallRole.INFORMS, r"_*(?:clock_gettime|gettimeofday|getrusage|times)(?:64)?"),
    LibraryCall(CallRole.INFORMS, r"get[ptug]id|get_nprocs|scandir(?:64)?|(?:frexp|modf)[fl]?"),
    LibraryCall(CallRole.INFORMS, r"(?:std::)?(?:l?l|imax)?div"),
    LibraryCall(CallRole.IGNORES, r"s?rand(?:om|48)?|[ld]rand48|time|clock|u?sleep|__cxa_\w+"),
    LibraryCall(CallRole.IGNORES, r"sysconf|getpagesize|omp_get_\w+|to(?:lower|upper)"),
    LibraryCall(CallRole.IGNORES, r"v?[fs]?printf|f?puts|f?putc|__ubsan\w+|\w*(?:str|mem)\w*cmp"),
    LibraryCall(
        CallRole.IGNORES,
        r"(?:std::(?:__math::)?)?(?:log|sqrt|cbrt|a?sin|a?cos|a?tan)(?:2|10|1p|h)?f?",
    ),
    LibraryCall(CallRole.IGNORES, r"(?:creal|cimag|cabs|carg|erfc?|fmod)[fl]?"),
    LibraryCall(CallRole.GROWS, r"(?:std::(?:__math::)?)?(?:pow|exp2?|ldexp|hypot|fm(?:ax|in))f?"),
    # C++ and Eigen
    LibraryCall(CallRole.ALLOCATES, r"operator new(?:\[\])?"),
    LibraryCall(CallRole.ALLOCATES, r"(?:std|Eigen)::.*(?:resize|reserve|allocate|_m?alloc)"),
    LibraryCall(CallRole.READS, r"std::basic_(?:istream::read(?:some)?|streambuf::sgetn)", 1),
    LibraryCall(CallRole.WRITES, r"std::basic_(?:ostream::write|streambuf::sputn)", 1),
    LibraryCall(CallRole.WRITES, r"std::basic_string::(?:append|assign|__init)", 1),
    LibraryCall(CallRole.PARSES, r"std::(?:sto\w+|from_chars|basic_istream::operator>>)"),
    LibraryCall(
        CallRole.GETS_BYTE, r"std::basic_(?:istream::(?:get|peek)|streambuf::s(?:get|bump)c)"
    ),
    LibraryCall(CallRole.TELLS, r"std::basic_[io]stream::tell[gp]"),
    LibraryCall(CallRole.MEASURES, r"std::basic_string::(?:size|length)"),
    LibraryCall(
        CallRole.COPIES, r"std::basic_string::(?!basic_string).*|std::.*getline|std::copy_n"
    ),
    LibraryCall(CallRole.SELECTS, r"(?:std|Eigen|absl|gsl)::.*::(?:at|operator\[\]|sub\w+)"),
    LibraryCall(CallRole.SELECTS, r"(?:std|Eigen)::.*::(?:row|col|block|segment|head|tail|first)"),
    LibraryCall(CallRole.SELECTS, r"(?:std|Eigen)::.*::(?:last|\w+(?:Rows|Cols|Corner))"),
    LibraryCall(CallRole.IGNORES, r"std::(?:to_string|basic_ostream::operator<<|.*hash.*)"),
    LibraryCall(CallRole.IGNORES, r"std::\w+_(?:engine|distribution|device)::.*|std::.*atomic.*"),
    LibraryCall(CallRole.IGNORES, r"operator delete(?:\[\])?|std::thread::hardware_concurrency"),
    # CPython
    LibraryCall(CallRole.ALLOCATES, r"Py(?:Mem|Object)_(?:Raw)?(?:Malloc|Calloc|Realloc)"),
    LibraryCall(CallRole.ALLOCATES, r"Py(?:List|Tuple)_New|PyByte(?:s|Array)_FromStringAndSize"),
    LibraryCall(CallRole.PARSES, r"_?PyArg_Parse\w*|Py(?:Long|Float|Number)_As\w+"),
    LibraryCall(CallRole.MEASURES, r"Py(?:List|Tuple|Bytes|Sequence|Object)_(?:Size|GET_SIZE)"),
    # numpy calls through a table: 93 is PyArray_New, which PyArray_SimpleNew expands to, 94 is
    # NewFromDescr, 183 Zeros, 184 Empty, 59 Size, and 158 MultiplyList, for PyArray_SIZE.
    LibraryCall(CallRole.ALLOCATES_SHAPE, r"PyArray_API\[(?:93|94|183|184)\]"),
    LibraryCall(CallRole.MEASURES, r"PyArray_API\[(?:59|158)\]"),
    LibraryCall(CallRole.MEASURES, r"PyArray_(?:DIM|NDIM|STRIDE|ITEMSIZE|SIZE|NBYTES)"),
    # pybind11, torch and paddle
    LibraryCall(CallRole.ALLOCATES_SHAPE, rf"{_PYBIND}array(?:_t)?::array(?:_t)?"),
    LibraryCall(CallRole.ALLOCATES_SHAPE, rf"{_PYBIND}detail::any_container::any_container"),
    LibraryCall(CallRole.MEASURES, rf"{_PYBIND}(?:nd)?array(?:_t)?::(?:size|shape|ndim|nbytes)"),
    LibraryCall(CallRole.MEASURES, rf"{_PYBIND}(?:(?:nd)?array(?:_t)?::itemsize|len)"),
    LibraryCall(CallRole.ALLOCATES_SHAPE, rf"(?:{_TORCH}|{_PADDLE}){_FACTORIES}"),
    LibraryCall(CallRole.ALLOCATES_SHAPE, rf"{_TORCH}Tensor::(?:new_{_FACTORIES}|resize_)"),
    LibraryCall(CallRole.MEASURES, rf"{_TORCH}Tensor(?:Base)?::(?:numel|size|dim|stride)"),
    LibraryCall(CallRole.MEASURES, rf"{_TORCH}Tensor(?:Base)?::(?:nbytes|element_size|itemsize)"),
    LibraryCall(CallRole.MEASURES, rf"{_PADDLE}(?:Dense)?Tensor::(?:numel|size)"),
)

_INSERT_BYTES = LibraryCall(
    CallRole.WRITES, r"@_ZNSt3__16vectorI[cah].*6insert(?:B[0-9a-z]+)?IPK?[cah].*", -2
)
"""Matches the symbol of one overload: std::vector<char>::insert(at, first, last) of pointers."""

_ANY = re.compile(
    "|".join(f"(?P<row{index}>{call.pattern})" for index, call in enumerate(LIBRARY_CALLS))
)


@functools.lru_cache(maxsize=8192)
def library_call(name: str, symbol: str = "") -> LibraryCall | None:
    """The first row that matches a qualified name."""
    if re.fullmatch(_INSERT_BYTES.pattern, symbol):
        return _INSERT_BYTES
    found = _ANY.fullmatch(name)
    return LIBRARY_CALLS[int(found.lastgroup[3:])] if found and found.lastgroup else None
