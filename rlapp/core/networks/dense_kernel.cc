// A stack of dense layers, forward and backward, as two XLA custom calls. See dense_kernel.py.
//
// The batch is cut into blocks of rows by its shape alone, and their gradients are added in order.
// So it changes nothing which thread takes a block.
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <cstring>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "xla/ffi/api/c_api.h"

namespace {

// Vectors. A tile of kTileRows x kTileVectors sums stays in the registers.

#if defined(__AVX512F__)
constexpr long kLanes = 16, kTileVectors = 4;
#elif defined(__AVX__)
constexpr long kLanes = 8, kTileVectors = 2;
#elif defined(__aarch64__)
constexpr long kLanes = 4, kTileVectors = 4;
#else
constexpr long kLanes = 4, kTileVectors = 2;
#endif
constexpr long kTileRows = 6, kPanelWidth = kLanes * kTileVectors, kPanelDepth = 128;
using Vector = float __attribute__((vector_size(4 * kLanes)));
using Integers = int __attribute__((vector_size(4 * kLanes)));
#define UNROLLED _Pragma("GCC unroll 16")

long whole(long count, long unit) { return (count + unit - 1) / unit * unit; }
Vector all(float x) { return x - Vector{}; }
void store(float* to, Vector x) { std::memcpy(to, &x, sizeof x); }

Vector load(const float* from) {
  Vector x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

// At most `count` numbers, and then zeros.
Vector load(const float* from, long count) {
  if (count >= kLanes) return load(from);
  Vector x{};
  for (long i = 0; i < count; i++) x[i] = from[i];
  return x;
}

void store(float* to, Vector x, long count) {
  if (count >= kLanes) return store(to, x);
  for (long i = 0; i < count; i++) to[i] = x[i];
}

template <long kFirst, size_t... I>
Vector interleaved(Vector a, Vector b, std::index_sequence<I...>) {
  return Vector{(I % 2 ? b : a)[kFirst + I / 2]...};
}

template <long kFirst>
Vector interleaved(Vector a, Vector b) {
  return interleaved<kFirst>(a, b, std::make_index_sequence<kLanes>());
}

float total(Vector x) {
  UNROLLED for (long n = kLanes; n > 1; n /= 2)
    x = interleaved<0>(x, x) + interleaved<kLanes / 2>(x, x);
  return x[0];
}

// Activations. Every comparison is written so that a NaN is passed on.

enum Activation { kLinear, kTanh, kRelu, kElu, kSilu };

// e^x - 1 = 2^n (e^r - 1) + 2^n - 1, with r = x - n ln 2 small enough for Taylor's series.
inline Vector exp_less_one(Vector x) {
  x = x < -87.f ? all(-87.f) : x;
  x = x > 87.f ? all(87.f) : x;
  constexpr float kRounder = 0x1.8p23f + 127;  // The sum's low bits are the exponent of 2^n.
  Vector rounded = x * 1.44269504f + kRounder, n = rounded - kRounder;
  Vector r = x - n * 0.693359375f + n * 2.12194440e-4f, series = all(1.f / 5040);
  UNROLLED for (float term : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f})
    series = series * r + term;
  Vector power = (Vector)(((Integers)rounded & 0xff) << 23);
  return power * (series * r) + (power - 1.f);
}

inline Vector sigmoid(Vector x) { return x < -87.f ? Vector{} : 1.f / (exp_less_one(-x) + 2.f); }

inline Vector activated(Activation kind, Vector x) {
  if (kind == kLinear) return x;
  if (kind == kRelu) return x < 0.f ? Vector{} : x;
  if (kind == kSilu) return x * sigmoid(x);
  if (kind == kElu) return x > 0.f ? x : exp_less_one(x);
  Vector grown = exp_less_one(x + x);
  return grown / (grown + 2.f);
}

// The gradient at x, from that at y = activated(x). Only SiLU reads x.
inline Vector before_activation(Activation kind, Vector gradient, Vector x, Vector y) {
  if (kind == kLinear) return gradient;
  if (kind == kRelu) return y > 0.f ? gradient : Vector{};
  if (kind == kTanh) return gradient * (1.f - y * y);
  if (kind == kElu) return y > 0.f ? gradient : gradient * (y + 1.f);
  Vector gate = sigmoid(x);
  return gradient * gate * (1.f + x * (1.f - gate));
}

// Matrix products.

struct Matrix {
  float* data = nullptr;
  long rows = 0, columns = 0, down = 0, across = 1;  // The last two are strides.

  float* row(long index) const { return data + index * down; }
  Matrix turned() const { return {data, columns, rows, across, down}; }
  Matrix part(long first, long end) const { return {row(first), end - first, columns, down}; }
};

// With room after each row to write whole vectors.
Matrix padded(std::vector<float>& memory, long rows, long columns) {
  size_t size = rows * whole(columns, kLanes) + kLanes;
  if (memory.size() < size) memory.resize(size);
  float* aligned = (float*)whole((long)memory.data(), sizeof(Vector));
  return {aligned, rows, columns, whole(columns, kLanes)};
}

void copy(Matrix from, Matrix to) {
  for (long m = 0; m < to.rows; m++)
    for (long n = 0; n < to.columns; n += kLanes)
      store(to.row(m) + n, load(from.row(m) + n), to.columns - n);
}

using Panel = Vector[kPanelDepth][kTileVectors];

// A piece of b, side by side in memory and filled up with zeros.
void pack(Matrix b, long top, long depth, long left, long vectors, Panel& panel) {
  for (long v = 0, n = left; v < vectors; v++, n += kLanes) {
    if (b.across == 1) {
      for (long k = 0; k < depth; k++) panel[k][v] = load(b.row(top + k) + n, b.columns - n);
      continue;
    }
    for (long k = 0; k < depth; k += kLanes) {  // Perfect shuffles transpose a square.
      Vector square[kLanes] = {}, next[kLanes];
      for (long i = 0; i < std::min(kLanes, b.columns - n); i++)
        square[i] = load(b.data + (n + i) * b.across + top + k, depth - k);
      for (long round = 1; round < kLanes; round *= 2) {
        UNROLLED for (long i = 0; i < kLanes / 2; i++) {
          next[2 * i] = interleaved<0>(square[i], square[i + kLanes / 2]);
          next[2 * i + 1] = interleaved<kLanes / 2>(square[i], square[i + kLanes / 2]);
        }
        UNROLLED for (long i = 0; i < kLanes; i++) square[i] = next[i];
      }
      for (long i = 0; i < kLanes; i++) panel[k + i][v] = square[i];
    }
  }
}

// c = a panel, or c += that. A last tile with too few rows repeats one.
template <long kVectors, long kRows = kVectors == 1 ? 8 : kTileRows>
void tiles(Matrix a, const Panel& panel, Matrix c, bool adds) {
  for (long first = 0; first < c.rows; first += kRows) {
    Vector sums[kRows][kVectors];
    long rows[kRows];
    UNROLLED for (long r = 0; r < kRows; r++) {
      rows[r] = std::min(first + r, c.rows - 1);
      UNROLLED for (long v = 0; v < kVectors; v++)
        sums[r][v] = adds ? load(c.row(rows[r]) + v * kLanes) : Vector{};
    }
    for (long k = 0; k < a.columns; k++) {
      UNROLLED for (long r = 0; r < kRows; r++) {
        float factor = a.row(rows[r])[k * a.across];
        UNROLLED for (long v = 0; v < kVectors; v++) sums[r][v] += factor * panel[k][v];
      }
    }
    UNROLLED for (long r = 0; r < kRows; r++)
      UNROLLED for (long v = 0; v < kVectors; v++) store(c.row(rows[r]) + v * kLanes, sums[r][v]);
  }
}

// c = a b, where c is padded.
void multiply(Matrix a, Matrix b, Matrix c) {
  constexpr decltype(&tiles<1>) kTiles[] = {tiles<1>, tiles<2>, tiles<std::min(3L, kTileVectors)>,
                                            tiles<kTileVectors>};
  Panel panel;
  for (long left = 0; left < c.columns; left += kPanelWidth) {
    long vectors = std::min(kTileVectors, whole(c.columns - left, kLanes) / kLanes);
    for (long top = 0; top < b.rows; top += kPanelDepth) {
      long depth = std::min(kPanelDepth, b.rows - top);
      pack(b, top, depth, left, vectors, panel);
      Matrix piece = {a.data + top * a.across, a.rows, depth, a.down, a.across};
      kTiles[vectors - 1](piece, panel, {c.data + left, c.rows, 0, c.down}, top > 0);
    }
  }
}

// Threads. The caller takes every block that no helper has begun, so it waits for none to wake.

class Helpers {
 public:
  void share(int blocks, int threads, const std::function<void(int)>& work) {
    std::unique_lock<std::mutex> only_caller(in_use_, std::try_to_lock);
    int wanted = std::min(blocks, threads) - 1;
    auto began = Clock::now();
    if (wanted < 1 || !only_caller || began < alone_until_) {
      for (int block = 0; block < blocks; block++) work(block);
      return;
    }
    while (int(threads_.size()) < wanted) threads_.emplace_back(&Helpers::help, this, threads_.size());
    keep_off_this_core();
    std::fegetenv(&rounding_);
    work_ = &work, unfinished_ = blocks, wanted_ = wanted, range_ = blocks * kEnd;
    if (asleep_ > int(threads_.size()) - wanted) {
      std::lock_guard<std::mutex> lock(sleep_);
      wake_.notify_all();
    }
    while (work_once(true)) {}
    auto finished = Clock::now();
    auto patience = 2 * (finished - began) + std::chrono::microseconds(50);
    bool is_late = false;
    while (unfinished_)
      if ((is_late = Clock::now() - finished > patience)) std::this_thread::yield();
    // A helper lost its core in a block. Working alone for a while keeps that loss to a few percent.
    if (is_late) {
      auto now = Clock::now();
      alone_until_ = now + std::min<Clock::duration>(30 * (now - finished), kLongestAlone);
    }
    if (lacks_memory_.exchange(false)) throw std::bad_alloc();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::microseconds kSpin{500}, kLongestAlone{300'000};
  static constexpr int kEnd = 256;  // `range_` is end * kEnd + first, of the blocks not yet begun.

  // Linux often wakes the caller on a helper's core, and takes milliseconds to part them.
  void keep_off_this_core() {
#ifdef __linux__
    cpu_set_t others;
    int core = sched_getcpu();
    if (std::exchange(callers_core_, core) == core) return;
    if (sched_getaffinity(0, sizeof others, &others)) return;
    CPU_CLR(core, &others);
    for (auto& thread : threads_) pthread_setaffinity_np(thread.native_handle(), sizeof others, &others);
#endif
  }

  bool has_work(int index) const {
    int range = range_;
    return range % kEnd < range / kEnd && index < wanted_;
  }

  // From opposite ends, so that a block's backward pass finds its forward pass in the same cache.
  bool work_once(bool is_caller) {
    int range = range_;
    do {
      if (range % kEnd == range / kEnd) return false;
    } while (!range_.compare_exchange_weak(range, is_caller ? range + 1 : range - kEnd));
    if (!is_caller) std::fesetenv(&rounding_);  // XLA's threads flush subnormal numbers to zero.
    try {
      (*work_)(is_caller ? range % kEnd : range / kEnd - 1);
    } catch (const std::bad_alloc&) {
      lacks_memory_ = true;
    }
    unfinished_--;
    return true;
  }

  void help(int index) {
    for (;;) {
      for (auto until = Clock::now() + kSpin; Clock::now() < until; std::this_thread::yield())
        while (has_work(index) && work_once(false)) until = Clock::now() + kSpin;
      std::unique_lock<std::mutex> lock(sleep_);
      asleep_++;
      if (!has_work(index)) wake_.wait(lock);
      asleep_--;
    }
  }

  std::atomic<int> range_{0}, unfinished_{0}, wanted_{0}, asleep_{0};
  std::atomic<bool> lacks_memory_{false};
  const std::function<void(int)>* work_ = nullptr;
  std::fenv_t rounding_;
  std::mutex in_use_, sleep_;
  std::condition_variable wake_;
  Clock::time_point alone_until_;
  std::vector<std::thread> threads_;
  int callers_core_ = -1;
};

Helpers& helpers = *new Helpers;  // Never destroyed, as its threads outlive `main`.

// The stack.

Matrix matrix(void* buffer) {
  const XLA_FFI_Buffer& given = *(XLA_FFI_Buffer*)buffer;
  long columns = given.dims[given.rank - 1];
  return {(float*)given.data, given.rank > 1 ? given.dims[0] : 1, columns, columns};
}

struct Layer {
  Matrix kernel, bias, sums, outputs;  // The last two are padded, and may be the same memory.
  Activation activation;
  bool is_normalized;

  // The inverse of a row's root mean square, or 1.
  float scale(long m) const {
    if (!is_normalized) return 1;
    Vector squares{};
    for (long n = 0; n < sums.columns; n += kLanes)
      squares += load(sums.row(m) + n) * load(sums.row(m) + n);
    return 1 / std::sqrt(total(squares) / sums.columns + 1e-5f);
  }
};

// Both calls take the plan, the input, and each layer's kernel and bias.
struct Stack {
  int threads, blocks = 1;
  bool of_input, of_weights;  // The gradients that are wanted.
  Matrix input;
  std::vector<Layer> layers;
  long weights = 0;

  Stack(void** arguments, void** kept) : input(matrix(arguments[1])) {
    const int* plan = (int*)matrix(arguments[0]).data;
    threads = plan[0], of_input = plan[1], of_weights = plan[2];
    for (int l = 0; l < plan[3]; l++) {
      Matrix kernel = matrix(arguments[2 + 2 * l]), both = matrix(kept[l]);
      both.columns = kernel.columns;
      layers.push_back({kernel, matrix(arguments[3 + 2 * l]), both.part(0, input.rows),
                        both.part(both.rows - input.rows, both.rows), Activation(plan[4 + 2 * l]),
                        bool(plan[5 + 2 * l])});
      weights += (kernel.rows + 1) * whole(kernel.columns, 16);
    }
    // Each block costs a pass over the weights, and a copy of their gradients.
    while (input.rows / blocks >= (blocks == 1 ? 32 : 256) && blocks < 16 &&
           input.rows * weights / blocks >= 1 << 18 && weights * blocks < 1 << 24)
      blocks *= 2;
  }

  std::pair<long, long> cut(long count, int block) const {
    return {count * block / blocks, count * (block + 1) / blocks};
  }
};

// Calls `body` with the activation as a constant, so that its loops have no branches.
template <class Body>
void with_activation(Activation kind, Body body) {
  if (kind == kTanh) return body(std::integral_constant<Activation, kTanh>());
  if (kind == kRelu) return body(std::integral_constant<Activation, kRelu>());
  body(kind);
}

// Returns the output, and what it keeps of each layer.
void forward(void** arguments, void** results) {
  const Stack stack(arguments, results + 1);
  helpers.share(stack.blocks, stack.threads, [&](int block) {
    const auto [first, end] = stack.cut(stack.input.rows, block);
    Matrix x = stack.input.part(first, end);
    thread_local std::vector<float> memory;
    for (const Layer layer : stack.layers) {
      const long width = layer.kernel.columns;
      multiply(x, layer.kernel, layer.sums.part(first, end));
      float* bias = padded(memory, 1, width).data;
      for (long n = 0; n < width; n += kLanes) store(bias + n, load(layer.bias.data + n, width - n));
      with_activation(layer.activation, [&, first = first, end = end](auto kind) {
        for (long m = first; m < end; m++) {
          float *sums = layer.sums.row(m), *outputs = layer.outputs.row(m);
          for (long n = 0; n < width; n += kLanes) store(sums + n, load(sums + n) + load(bias + n));
          float scale = layer.scale(m);
          for (long n = 0; n < width; n += kLanes)
            store(outputs + n, activated(kind, load(sums + n) * scale));
        }
      });
      x = layer.outputs.part(first, end);
    }
    copy(x, matrix(results[0]).part(first, end));
  });
}

// From the gradient at a layer's outputs to that at its sums, in place.
void through_activation(const Layer layer, long first, const Matrix gradient) {
  with_activation(layer.activation, [&](auto kind) {
    for (long m = 0; m < gradient.rows; m++) {
      float *row = gradient.row(m), scale = layer.scale(first + m);
      const float *sums = layer.sums.row(first + m), *outputs = layer.outputs.row(first + m);
      Vector along{};
      for (long n = 0; n < gradient.columns; n += kLanes) {
        Vector x = load(sums + n) * scale;
        Vector here = before_activation(kind, load(row + n), x, load(outputs + n));
        store(row + n, here), along += here * x;
      }
      if (!layer.is_normalized) continue;
      float shrink = total(along) / gradient.columns * scale;
      for (long n = 0; n < gradient.columns; n += kLanes)
        store(row + n, (load(row + n) - load(sums + n) * shrink) * scale);
    }
  });
}

// Also takes what `forward` kept, and the gradient at the output. Returns those that are wanted.
void backward(void** arguments, void** results) {
  const int count = ((int*)matrix(arguments[0]).data)[3];
  const Stack stack(arguments, arguments + 2 + 2 * count);
  thread_local std::vector<float> memory;
  const Matrix shares = padded(memory, stack.blocks, stack.of_weights ? stack.weights : 0);
  // A block's share of the gradients of a kernel, with that of the bias as its last row.
  auto share_of = [&](int block, int index) {
    Matrix share = {shares.row(block)};
    for (int l = 0; l <= index; l++) {
      Matrix kernel = stack.layers[l].kernel;
      share = {share.row(share.rows), kernel.rows + 1, kernel.columns, whole(kernel.columns, 16)};
    }
    return share;
  };

  helpers.share(stack.blocks, stack.threads, [&](int block) {
    const auto [first, end] = stack.cut(stack.input.rows, block);
    thread_local std::vector<float> turns[2];
    const Matrix upstream = matrix(arguments[2 + 3 * count]).part(first, end);
    Matrix gradient = padded(turns[count % 2], upstream.rows, upstream.columns);
    for (long m = 0; m < upstream.rows; m++)
      for (long n = 0; n < upstream.columns; n += kLanes)
        store(gradient.row(m) + n, load(upstream.row(m) + n, upstream.columns - n));
    for (int l = count - 1; l >= 0; l--) {
      const Layer& layer = stack.layers[l];
      through_activation(layer, first, gradient);
      if (stack.of_weights) {
        Matrix x = (l ? stack.layers[l - 1].outputs : stack.input).part(first, end);
        Matrix share = share_of(block, l);
        multiply(x.turned(), gradient, share.part(0, x.columns));
        for (long n = 0; n < gradient.columns; n += kLanes) {
          Vector sum{};
          for (long m = 0; m < gradient.rows; m++) sum += load(gradient.row(m) + n);
          store(share.row(x.columns) + n, sum);
        }
      }
      if (!l && !stack.of_input) return;
      Matrix below = padded(turns[l % 2], gradient.rows, layer.kernel.rows);
      multiply(gradient, layer.kernel.turned(), below);
      gradient = below;
    }
    copy(gradient, matrix(results[0]).part(first, end));
  });

  if (!stack.of_weights) return;
  helpers.share(stack.blocks, stack.weights < 1 << 14 ? 1 : stack.threads, [&](int part) {
    for (int l = 0; l < count; l++) {
      const Matrix share = share_of(0, l), kernel = matrix(results[stack.of_input + 2 * l]);
      const auto [first, end] = stack.cut(share.rows, part);
      for (long k = first; k < end; k++) {
        float* to = k < kernel.rows ? kernel.row(k) : matrix(results[stack.of_input + 2 * l + 1]).data;
        for (long n = 0; n < share.columns; n += kLanes) {
          Vector sum = load(share.row(k) + n);
          for (int block = 1; block < stack.blocks; block++)
            sum += load(share.row(k) + n + block * shares.down);
          store(to + n, sum, share.columns - n);
        }
      }
    }
  });
}

// XLA's C interface, whose C++ wrapper would double the time of a build.

template <void (*kCall)(void**, void**)>
XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame) {
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    ((XLA_FFI_Metadata_Extension*)frame->extension_start)->metadata->api_version = {
        XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
    return nullptr;
  }
  try {
    kCall(frame->args.args, frame->rets.rets);
    return nullptr;
  } catch (const std::exception& error) {  // No memory, or no thread.
    XLA_FFI_Error_Create_Args failure = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr,
                                         error.what(), XLA_FFI_Error_Code_RESOURCE_EXHAUSTED};
    return frame->api->XLA_FFI_Error_Create(&failure);
  }
}

bool add(const XLA_FFI_Api* api, const char* name, XLA_FFI_Handler* handler) {
  XLA_FFI_Handler_Register_Args entry = {XLA_FFI_Handler_Register_Args_STRUCT_SIZE, nullptr,
                                         {name, std::strlen(name)}, {"Host", 4}};
  entry.bundle.execute = handler;
  return !api->XLA_FFI_Handler_Register(&entry);
}

}  // namespace

extern "C" bool install(const XLA_FFI_Api* api) {
  return add(api, "rlapp_dense_forward", handle<forward>) &&
         add(api, "rlapp_dense_backward", handle<backward>);
}
