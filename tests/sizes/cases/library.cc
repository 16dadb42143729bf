// Classes, templates and the standard library. Judged for x86.
#include <algorithm>
#include <array>
#include <climits>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <memory>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "opcheck.h"

using Dims = std::vector<int64_t>;
using Floats = std::vector<float>;
constexpr int64_t kMax = std::numeric_limits<int>::max();
constexpr size_t kArena = size_t{6} * 1024 * 1024 * 1024;  // expect: size-overflow
size_t arena() { return kArena; }  // expect: nothing
struct Tensor { int64_t numel() const; int64_t dim(int) const; };
void log_value(const int64_t &), run(size_t), parse(int64_t &);

// The round trip of gsl::narrow.
template <class T, class U> constexpr T narrow_cast(U &&u) noexcept { return static_cast<T>(std::forward<U>(u)); }  // expect: none
template <class T, class U> T narrow(U u) {
  constexpr bool differ = std::is_signed<T>::value != std::is_signed<U>::value;
  const T t = narrow_cast<T>(u);  // expect: none
  if (static_cast<U>(t) != u || (differ && ((t < T{}) != (u < U{})))) throw std::range_error("");
  return t;
}
Floats gsl(int64_t n) { return Floats(narrow<size_t>(n)); }  // expect: none
Floats gsl_int(uint64_t n) { return Floats(narrow<int>(n)); }  // expect: none
template <class T, class U> T just_cast(U u) { return static_cast<T>(u); }  // expect: unchecked-cast
Floats unchecked(int64_t n) { return Floats(just_cast<size_t>(n)); }

void resized(Floats &v, int64_t n) { v.resize(n); }  // expect: size-truncation
void reserved(Floats &v, const Tensor &t) { v.reserve(t.numel()); }  // expect: size-truncation
void assigned(Floats &v, int64_t n) { v.assign(n, 0.f); }  // expect: size-truncation
std::string spaces(int64_t n) { return std::string(n, ' '); }  // expect: size-truncation
void pushed(std::vector<size_t> &v, int64_t n) { v.push_back(n); }  // expect: size-truncation
auto shared(int64_t n) { return std::make_shared<Floats>(n); }  // expect: size-truncation
std::pair<size_t, size_t> paired(int64_t a, int64_t b) { return std::make_pair(a, b); }  // expect: size-truncation
std::optional<size_t> maybe(int64_t n) { return n; }  // expect: size-truncation
void copy_out(const Dims &d, size_t *out) { std::copy(d.begin(), d.end(), out); }  // expect: size-truncation
size_t folded(const Dims &d) { return std::accumulate(d.begin(), d.end(), size_t{1}, std::multiplies<size_t>()); }  // expect: any
size_t folded_wide(const Dims &d) { return std::accumulate(d.begin(), d.end(), int64_t{1}, std::multiplies<>()); }  // expect: size-truncation
int64_t folded_int(const Dims &d) { return std::accumulate(d.begin(), d.end(), 1, std::multiplies<int64_t>()); }  // expect: any
size_t folded_sizes(const std::vector<size_t> &d) { return std::accumulate(d.begin(), d.end(), size_t{1}, std::multiplies<size_t>()); }  // expect: size-overflow
size_t ranged(const Dims &d) { size_t n = 1; for (auto x : d) n *= x; return n; }  // expect: size-truncation
Floats least_cut(int64_t n) { return Floats(std::min<size_t>(n, 1024)); }  // expect: size-truncation
Floats functional(int64_t n) { return Floats(size_t(n)); }  // expect: unchecked-cast
Floats grid(int w, int h) { return Floats(w * h); }  // expect: size-overflow
float *array_new(size_t a, size_t b) { return new float[a * b]; }  // expect: size-overflow
Floats parsed() { int64_t n = 0; parse(n); return Floats(n); }  // expect: size-truncation
Floats in_lambda(int64_t n) { auto make = [&] { return Floats(n); }; return make(); }  // expect: size-truncation
void caught(int64_t n) { try { run(1); } catch (...) { run(n); } }  // expect: size-truncation

class Matrix {
 public:
  Matrix(int64_t rows, int64_t cols) : rows_(rows), cols_(cols) {}  // expect: size-truncation
  size_t count() const { return rows_ * cols_; }  // expect: size-overflow
  size_t index(size_t r, size_t c) const { return r * cols_ + c; }  // expect: none
  float &at(int64_t i) { return data_[i]; }  // expect: narrowing
 private:
  size_t rows_, cols_;
  Floats data_;
};
template <class T> struct Buffer {
  explicit Buffer(int64_t n) : items(n) {}  // expect: size-truncation
  void never_valid() { T::missing(); }
  std::vector<T> items;
};
Buffer<int> buffer(int64_t n) { return Buffer<int>(n); }

Floats thrown(int64_t n) { if (n < 0 || n > kMax) throw std::length_error("n is " + std::to_string(n)); return Floats(n); }  // expect: none
Floats limits(uint64_t n) { if (n > std::numeric_limits<size_t>::max()) abort(); return Floats(n); }  // expect: none
Floats by_max_size(uint64_t n) { Floats v; if (n > v.max_size()) abort(); v.resize(n); return v; }  // expect: none
Floats clamped(int64_t n) { return Floats(std::clamp<int64_t>(n, 0, 4096)); }  // expect: none
Floats min_max(int64_t n) { return Floats(std::max<int64_t>(0, std::min(n, kMax))); }  // expect: none
Floats within(const Floats &v, int64_t n) { if (n > (int64_t)v.size()) abort(); return Floats(n); }  // expect: none
Floats logged(int64_t n) { if (n < 0 || n > kMax) abort(); log_value(n); return Floats(n); }  // expect: none
Floats method(const Tensor &t) { if (t.dim(0) > kMax) abort(); return Floats(t.dim(0)); }  // expect: none
Floats other_axis(const Tensor &t) { if (t.dim(0) > kMax) abort(); return Floats(t.dim(1)); }  // expect: size-truncation
Floats element(const Dims &d) { if (d[1] > kMax) abort(); return Floats(d[1]); }  // expect: none
Floats other_element(const Dims &d) { if (d[1] > kMax) abort(); return Floats(d[0]); }  // expect: size-truncation
void guarded_emplace(std::vector<size_t> &v, int64_t n) { if (n < 0 || n > kMax) abort(); v.emplace_back(n); }  // expect: none
void same_type(Dims &v, int64_t n) { v.emplace_back(n); }  // expect: nothing
void to_ints(std::vector<int> &v, int64_t n) { v.emplace_back(n); }  // expect: none
void *existing(const Floats &v) { return malloc(v.size() * sizeof(float)); }  // expect: none
size_t size_again(const Floats &v) { int64_t n = v.size(); return n; }  // expect: none
size_t positives(const Floats &v) { int64_t n = 0; for (float x : v) if (x > 0) ++n; return n; }  // expect: none
Floats in_checked_lambda(int64_t n) { if (n > kMax) abort(); auto make = [&] { return Floats(n); }; return make(); }  // expect: none
void in_loop(int64_t n, int k) { if (n > kMax) abort(); while (k--) run(std::max<int64_t>(n, 1)); }  // expect: none
float checked_at(const Floats &v, int64_t i) { return v.at(i); }  // expect: none
void filled(Floats &v, int64_t n) { std::fill_n(v.begin(), n, 0.f); }  // expect: none
void copied(const float *s, float *d, int64_t n) { std::copy_n(s, n, d); }  // expect: none
void sorted(Floats &v, int64_t n) { std::sort(v.begin(), v.begin() + n); }  // expect: none
Floats sliced(const Floats &v, int64_t n) { return Floats(v.begin(), v.begin() + n); }  // expect: none
std::string part(const std::string &s, int64_t at) { return s.substr(at, 4); }  // expect: none
char letter(const std::string &s, int64_t at) { return s[at]; }  // expect: none
size_t hashed(int64_t n) { return std::hash<int64_t>()(n); }  // expect: none

static void validate(const Dims &d) { for (int64_t x : d) if (x < 0 || x > kMax) throw std::length_error("dim"); }
std::vector<size_t> validated(const Dims &d) { validate(d); return std::vector<size_t>(d.begin(), d.end()); }  // expect: none
Floats validated_one(const Dims &d) { validate(d); return Floats(d[1]); }  // expect: none
static std::optional<size_t> to_size(int64_t n) { if (n < 0 || n > kMax) return std::nullopt; return static_cast<size_t>(n); }  // expect: none
Floats optional(int64_t n) { auto s = to_size(n); return s ? Floats(*s) : Floats(); }  // expect: none
Floats fixed(int64_t n) { return Floats(opcheck::narrow<size_t>(n)); }  // expect: nothing
Floats fixed_int(int64_t n) { return Floats(opcheck::narrow<int>(n)); }  // expect: nothing
Floats asked(int64_t n) { return opcheck::fits<size_t>(n) ? Floats(n) : Floats(); }  // expect: nothing

class Checked {
 public:
  explicit Checked(int64_t n) : n_(n) { if (n < 0 || n > kMax) throw std::length_error("n"); }
  Floats make() const { return Floats(n_); }  // expect: none
 private:
  int64_t n_;
};
class Settable {
 public:
  explicit Settable(int64_t n) : n_(n) { if (n < 0 || n > kMax) throw std::length_error("n"); }
  void set(int64_t n) { n_ = n; }
  Floats make() const { return Floats(n_); }  // expect: size-truncation
 private:
  int64_t n_;
};

void append_count(std::vector<char>& out, size_t n) {
  const char* bytes = reinterpret_cast<const char*>(&n);
  out.insert(out.end(), bytes, bytes + sizeof n);  // expect: serialized-width
}
void append_size(std::vector<size_t>& out, size_t n) { out.insert(out.end(), &n, &n + 1); }

// A container or new[] has refused a count that cannot fit.
Floats after_vector(int n) { std::vector<double> a(n); return Floats(3 * n); }
Floats after_resize(int n, Floats &a) { a.resize(n); return Floats(3 * n); }
int *after_new(int n, double *&a) { a = new double[n]; return new int[3 * n]; }
Floats after_bits(int n) { std::vector<bool> a(n); return Floats(3 * n); }  // expect: size-overflow
Floats after_two(int n, int m) { Floats a(n), b(m); return Floats(n * m); }  // expect: size-overflow

// A count that subscripts a vector is its length.
struct Program { int columns, rows, spare; Floats cost, lower; };
float objective(const Program &p) {
  float sum = 0;
  for (int i = 0; i < p.columns; i++) sum += p.cost[i];
  for (int i = 0; i < p.rows; i++) sum += p.lower.at(i);
  return sum;
}
Floats work(const Program &p) { return Floats(4 * p.columns); }
Floats slack(const Program &p) { return Floats(4 * p.rows); }
Floats more(const Program &p) { return Floats(4 * p.spare); }  // expect: size-overflow
Floats dense(const Program &p) { return Floats(p.columns * p.rows); }  // expect: size-overflow

// The rows of one matrix and the columns of another are not the size of either.
class Dense {
  int rows_, columns_;
  Floats values_;

 public:
  Dense(int r, int c) : rows_(r), columns_(c), values_(r * c) {}  // expect: size-overflow
  int rows() const { return rows_; }
  int columns() const { return columns_; }
};
Floats alike(const Dense &a) { return Floats(a.rows() * a.columns()); }
Floats product_of(const Dense &a, const Dense &b) {
  return Floats(a.rows() * b.columns());  // expect: size-overflow
}

// The wrapper of a thread_local has no name for its entry block.
struct Scratch { Scratch(); ~Scratch(); int cells; };
thread_local Scratch scratch;
int scratch_cells() { return scratch.cells; }

// A container calls its allocator, with counts that it has checked.
template <class T> struct Pool {
  using value_type = T;
  T *allocate(size_t n) { return static_cast<T *>(malloc(n * sizeof(T))); }
  void deallocate(T *p, size_t) { free(p); }
  T *spares(size_t n) { return static_cast<T *>(malloc(n * sizeof(T))); }  // expect: size-overflow
};
void pooled(std::vector<double, Pool<double>> &v) { v.push_back(1); }

// One reference passes through both calls.
Floats clamped(int n) { return Floats(std::min(4096, std::max(n, 16)) * 8); }
Floats raised(int n) { return Floats(std::max(4096, std::max(n, 16)) * 8); }  // expect: size-overflow
