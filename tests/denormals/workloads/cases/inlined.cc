// The instruction is in a system header, inlined into a template.
#include <algorithm>
#include <ctime>
#include <numeric>
#include <vector>

namespace dsp {
template <class T>
__attribute__((noinline)) T energy(const std::vector<T> &x, const std::vector<T> &gains) {
  return std::inner_product(x.begin(), x.end(), gains.begin(), T(0));  // here
}
}  // namespace dsp

int main(int argc, char **) {
  std::vector<float> x(20000, 1e-42f * argc), gains(20000, 0.5f);
  volatile float sink;
  while (std::clock() < CLOCKS_PER_SEC / 10) {
    x[0] = sink = dsp::energy(x, gains) * 1e-4f;
  }
}
