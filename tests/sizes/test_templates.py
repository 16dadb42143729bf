"""Templates are checked whether or not the project instantiates them."""

import pytest

LIBRARY = """\
#include <stdlib.h>
#define OPEN namespace lib { inline namespace v1 {
OPEN
struct Cell { int id; };
template <class T, int Rank = 2>
class Grid {
  typedef long long Count;
  void *cells;
  void grow(Count n) { cells = malloc(n); }  // fault
 public:
  Grid() : cells{nullptr} {}
  explicit Grid(Count n) : cells{nullptr} { cells = malloc(n); }  // fault
  void *operator()(Count n, const char * = "") { return malloc(n); }  // fault
  bool operator<(Count n) const { return malloc(n); }  // fault
  void *tag(T cell, Count n) { return cell.id ? malloc(n) : nullptr; }  // fault
  void *safe(unsigned short n) { return malloc(n); }
  template <class U> U *as(Count n) const { return (U *)malloc(n); }  // fault
  friend void *clone(const Grid &, Count n) { return malloc(n); }  // fault
  void *later(Count n);
  void impossible() { T::absent(); }  // left
  void caller() { impossible(); }  // left
  struct Row { void *make(Count n) { return malloc(n); } };  // fault
};
template <class T, int Rank>
void *Grid<T, Rank>::later(Count n) { return malloc(n); }  // fault
template <class Device, class T> struct Functor;
template <class T> struct Functor<Cell, T> {
  static T *run(long long n) { return (T *)malloc(n); }  // fault
};
template <class T> T *make(long long n) { return (T *)malloc(n); }  // fault
template <class T> T *make(long long n, T) { return (T *)malloc(n); }  // fault
template <class T, class Index>
T pick(T *p, Index i, long long n) { free(malloc(n)); return p[i]; }  // fault
template <class... Args> void *pack(long long n, Args &&...args) { return malloc(n); }  // fault
template <class Index> void *fits(Index n) { return malloc(n); }
#ifdef __CUDACC__
template <class T> T device(T x) { return x; }
#endif
struct Plain { template <class T> void *make(long long n) { return malloc(n); } };  // fault
}}
"""


def marked(word):
    return [n for n, line in enumerate(LIBRARY.splitlines(), 1) if line.endswith(word)]


@pytest.mark.slow
def test_unused_templates_are_instantiated_and_the_rest_are_counted(project):
    project.write("lib.hpp", LIBRARY.encode())
    project.write("use.cc", '#include "lib.hpp"\nlib::Grid<lib::Cell> grid;\n')
    run = project.check()
    found = {f["location"]["line"] for f in run.findings()}
    assert sorted(found) == marked("fault")
    first, second = marked("left")
    reason = f"2 template functions could not be instantiated: lines {first}, {second}"
    assert run.table("coverage") == [{"subject": "lib.hpp", "reason": reason}]


def test_a_header_of_templates_is_checked_alone(project):
    project.write("a.hpp", "template <class T> struct A { size_t f(int64_t n) { return n; } };\n")
    assert project.alarms() == [("size-truncation", "a.hpp", 3)]


@pytest.mark.slow
def test_auto_parameters_concepts_and_enum_parameters(project):
    project.write(
        "a.hpp",
        "template <class T> concept Number = requires(T a) { a * a; };\n"
        "enum Mode { fast, exact };\n"
        "inline size_t short_form(const auto &x, Number auto y, int64_t n) { return n; }\n"
        "template <Number V> size_t by_concept(V v, int64_t n) { return n; }\n"
        "template <Mode Tuning> size_t by_enum(int64_t n) { return n; }\n"
        "inline auto fits(auto x, short n) { return size_t(n); }\n",
    )
    run = project.check("--std", "c++20")
    assert sorted(f["location"]["line"] for f in run.alarms()) == [5, 6, 7]
    assert [table["name"] for table in run.report["tables"]] == ["targets"]


def test_a_value_type_stays_a_float_beside_an_index_type(project):
    project.write(
        "a.hpp",
        "template <class S, class T> T square(const T *v, S at) { return v[at] * v[at]; }\n"
        "template <class S, class T> T *cells(S a, S b) { return new T[a * b]; }\n",
    )
    assert [f["evidence"]["function"] for f in project.check().alarms()] == ["cells"]


def test_a_failed_guess_leaves_the_templates_that_it_called_with_floats(project):
    project.write(
        "a.hpp",
        "template <class T> void square(T *v) { v[0] = v[1] * v[1]; }\n"
        "template <class T> T half(T *v) { static_assert(T(0.5) > 0); return square(v), *v; }\n"
        "template <class T> T twice(T *v) { v[0] = v[1] * v[2]; return half(v); }\n"
        "template <class T> T solve(T *v, T step) { return twice(v) + step(); }\n",
    )
    run = project.check()
    assert run.alarms() == []
    reason = "1 template function could not be instantiated: line 6"
    assert run.table("coverage") == [{"subject": "a.hpp", "reason": reason}]


def test_a_constructor_in_capitals_is_no_macro(project):
    project.write(
        "a.hpp",
        "template <class T> struct FFT {\n"
        "  T *table;\n"
        "  FFT(int64_t n) : table(new T[size_t(n)]) {}\n"
        "  FFT(int64_t n, bool);\n"
        "};\n"
        "template <class T> FFT<T>::FFT(int64_t n, bool) : table(new T[size_t(n)]) {}\n",
    )
    assert project.alarms() == [("unchecked-cast", "a.hpp", 5), ("unchecked-cast", "a.hpp", 8)]
