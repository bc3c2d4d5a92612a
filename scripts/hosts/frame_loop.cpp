// A simulation that owns its particles and its stream, and lets a script move them each frame. It
// reloads the script when the file changes, and keeps the old one if the new one is broken.
//
//   c++ -std=c++17 frame_loop.cpp $(pkg-config --cflags --libs lunafuse)      on the CPU
//   nvcc -DON_GPU -std=c++17 frame_loop.cpp $(pkg-config --cflags --libs lunafuse)
//   ./a.out particles.lua
//
// Each line of input is a number of frames to run. After them it prints the first particle's
// height.
#include <array>
#include <filesystem>
#include <iostream>
#include <memory>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include <lunafuse.h>
#ifdef ON_GPU
#include <cuda_runtime.h>
#endif

namespace {

constexpr int PARTICLES = 4096, AXES = 3, VALUES = PARTICLES * AXES;
constexpr double TIME_STEP = 1.0 / 64, FRAME_SECONDS = 1;
constexpr size_t SCRIPT_BYTES = 256 << 20;

// The positions, then the velocities, all starting at zero.
#ifdef ON_GPU
constexpr const char *DEVICE = "cuda";

class Particles {
public:
  explicit Particles(cudaStream_t stream) : stream_(stream) {
    if (cudaMalloc(&data_, BYTES) || cudaMemsetAsync(data_, 0, BYTES, stream))
      throw std::bad_alloc();
  }
  ~Particles() { cudaFree(data_); }
  Particles(const Particles &) = delete;
  float *data() { return data_; }
  float read(int index) const {
    float value = 0;
    cudaMemcpyAsync(&value, data_ + index, sizeof value, cudaMemcpyDeviceToHost, stream_);
    cudaStreamSynchronize(stream_);
    return value;
  }

private:
  static constexpr size_t BYTES = 2 * VALUES * sizeof(float);
  cudaStream_t stream_;
  float *data_ = nullptr;
};

cudaStream_t make_stream() {
  cudaStream_t stream;
  if (cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)) throw std::runtime_error("no GPU");
  return stream;
}
#else
constexpr const char *DEVICE = "cpu";

class Particles {
public:
  explicit Particles(void * /*stream*/) {}
  float *data() { return data_.data(); }
  float read(int index) const { return data_[index]; }

private:
  std::vector<float> data_ = std::vector<float>(2UL * VALUES);
};

void *make_stream() { return nullptr; }
#endif

// One version of the script, in a runtime of its own, so that a broken one can spoil nothing.
class Script {
public:
  // The first step compiles the kernels. It is taken on `spare`, so the simulation does not move.
  Script(const std::filesystem::path &path, void *stream, Particles &particles, Particles &spare) {
    lf_options options{};
    options.device = DEVICE;
    lf_runtime *opened;
    check(lf_open(&options, &opened));
    runtime_.reset(opened);
    check(lf_set_stream(opened, stream));
    check(lf_set_memory_limit(opened, SCRIPT_BYTES));
    check(lf_set_time_limit(opened, 10 * FRAME_SECONDS));
    check(lf_run_file(opened, path.c_str()));
    bind(spare);
    step();
    bind(particles);
    check(lf_forbid_compiles(opened, true));
    check(lf_set_time_limit(opened, FRAME_SECONDS));
  }

  void step() { check(lf_call(runtime_.get(), "step", arguments_.data(), 3, nullptr, 0)); }

private:
  void check(lf_status status) const {
    if (status != LF_OK) throw std::runtime_error(lf_error(runtime_.get()));
  }

  void bind(Particles &particles) {
    for (size_t i = 0; i < 2; i++) {
      if (arguments_[i].tensor) check(lf_release(runtime_.get(), arguments_[i].tensor));
      lf_buffer buffer{
          particles.data() + i * VALUES, DEVICE, LF_F32, 2, {PARTICLES, AXES}, 0, {}, 0};
      check(lf_wrap(runtime_.get(), &buffer, nullptr, nullptr, &arguments_[i].tensor));
    }
  }

  std::unique_ptr<lf_runtime, decltype(&lf_close)> runtime_{nullptr, lf_close};
  std::array<lf_value, 3> arguments_{lf_tensor_value(0), lf_tensor_value(0),
                                     lf_number_value(TIME_STEP)};
};

void simulate(const std::filesystem::path &path) {
  auto *stream = make_stream();
  Particles particles(stream), spare(stream);
  std::optional<Script> script;
  std::filesystem::file_time_type loaded;
  for (int frames; std::cin >> frames;) {
    for (int frame = 0; frame < frames; frame++) {
      try {
        std::error_code missing; // as it is for a moment while an editor saves it
        auto changed = std::filesystem::last_write_time(path, missing);
        if (changed != std::exchange(loaded, changed))
          script = Script(path, stream, particles, spare);
      } catch (const std::runtime_error &error) {
        std::cerr << "keeping the old script: " << error.what() << '\n';
      }
      try {
        if (script) script->step();
      } catch (const std::runtime_error &error) {
        std::cerr << "frame " << frame << ": " << error.what() << '\n';
      }
    }
    std::cout << particles.read(1) << std::endl;
  }
}

} // namespace

int main(int argc, char **argv) {
  try {
    if (argc != 2) throw std::invalid_argument("usage: frame_loop SCRIPT");
    simulate(argv[1]);
    return 0;
  } catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
