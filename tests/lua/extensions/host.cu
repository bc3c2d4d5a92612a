// Host code alone, written as a PyTorch extension is.
#include <ATen/cuda/CUDAContext.h>
#include <torch/extension.h>

#include <chrono>
#include <thread>

using torch::Tensor;

static Tensor made_at_load = torch::full({2}, 7.0);
static Tensor kept;

Tensor scale(Tensor x, double factor) {
  TORCH_CHECK(x.dim() == 1, "x must be a vector, not ", x.sizes());
  auto y = torch::empty_like(x);
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "scale", [&] {
    auto from = x.accessor<scalar_t, 1>();
    for (int i = 0; i < x.size(0); i++) y.data_ptr<scalar_t>()[i] = from[i] * scalar_t(factor);
  });
  return y;
}

// Treats x as a flat array, whatever its strides.
Tensor negate_flat(const Tensor &x) {
  auto y = torch::zeros_like(x);
  for (int i = 0; i < x.numel(); i++) y.data_ptr<float>()[i] = -x.data_ptr<float>()[i];
  return y;
}

std::string describe(const Tensor &x) {
  return c10::str(x.sizes(), x.strides(), " ", x.dtype(), " ", x.device(), " ", x.is_contiguous(),
                  " ", x.size(-1), " ", x.nbytes(), " ", x.dtype() == torch::kFloat32);
}

std::tuple<int64_t, std::string, std::vector<double>, Tensor>
kinds(std::vector<Tensor> parts, at::IntArrayRef sizes, c10::optional<Tensor> maybe,
      const std::string &word, at::Scalar number, bool flag, at::ScalarType type) {
  return {parts.size() + sizes.back(),
          word + (flag ? "!" : "?"),
          {number.toDouble(), 0.5},
          maybe ? maybe->to(type) : Tensor()};
}

std::vector<Tensor> arithmetic(Tensor m) {
  auto [values, places] = m.max(1);
  auto changed = m.clone();
  changed.mul_(2).add_(m[0], 10).clamp_(c10::nullopt, 40);
  changed[1][0] = -1;
  using namespace torch::indexing;
  changed.index_put_({0, Slice(2, None)}, 0);
  return {1 - m / 2,
          torch::matmul(m, m.t()),
          m.sum({0}, true),
          torch::mean(m),
          values,
          places,
          changed,
          m.slice(1, -2).flatten(),
          torch::cat({m.view({-1, 2}), torch::ones({1, 2})}).select(1, 1),
          m.permute({1, 0}).index_select(0, torch::arange(0, 3, 2)),
          torch::where(m > 2, m, 0).unsqueeze(0),
          m.index({None, Ellipsis, -1}),
          m.var({1}, false),
          m.var(false) + m.var(0),
          torch::tensor({1, 2}, torch::dtype(torch::kInt32)) * m[1][2].item<int>()};
}

struct Pair {
  int count;
  float weight;
};

extern "C" void solve(const float *x, float *y, unsigned char n, Pair pair, const int *ids) {
  for (int i = 0; i < n; i++) y[i] = x[ids ? ids[i] : i] * pair.weight + pair.count;
}

template <int N> int times(int x) { return N * x; }

void misbehave(const std::string &how) {
  Tensor held = torch::empty({100});
  if (how == "throw") throw std::out_of_range("thrown on purpose");
  if (how == "throw 7") throw 7;
  if (how == "exit") exit(3);
  if (how == "abort") abort();
  if (how == "assert") assert(how.empty());
  if (how == "dtype") held.data_ptr<double>();
  if (how == "shapes") held + torch::empty({3});
  if (how == "view") held.view({10, 10}).t().view({100});
  if (how == "thread") std::thread([] { exit(4); }).join();
}

Tensor triple_late(Tensor x, int milliseconds) {
  Tensor y = torch::zeros_like(x);
  float *to = y.data_ptr<float>(), *from = x.data_ptr<float>();
  std::thread([=, n = x.numel()] {
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
    for (int i = 0; i < n; i++) to[i] = 3 * from[i];
  }).detach();
  return y;
}

// Fills a new tensor from `first` to its size plus `extra`.
Tensor triple_part(Tensor x, int first, int extra) {
  Tensor y = torch::empty_like(x);
  for (int i = first; i < x.numel() + extra; i++)
    y.data_ptr<float>()[i] = i < x.numel() ? 3 * x.data_ptr<float>()[i] : 0;
  return y;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.doc() = "For tests";
  m.def("scale", &scale, "Scales", py::arg("x"), py::arg("factor") = FACTOR);
  m.def("negate_flat", &negate_flat).def("describe", describe);
  m.def("kinds", &kinds);
  m.def("arithmetic", &arithmetic);
  m.def("solve", &solve);
  m.def("times", &times<3>);
  m.def("misbehave", &misbehave);
  m.def("triple_late", &triple_late);
  m.def("triple_part", &triple_part);
  m.def(
      "or_zero", [](py::object x) { return x.is_none() ? 0 : x.cast<Tensor>().numel(); },
      py::arg("x") = py::none());
  m.def("made_at_load", [] { return made_at_load; });
  m.def("add_one", [](Tensor x) { return x += 1; });
  m.def("first_answer", [](Tensor x) { return kept.defined() ? kept : kept = x * 3; });
  m.def("needs_cuda", [](Tensor x) { TORCH_CHECK(x.is_cuda(), "wrong device"); });
}
