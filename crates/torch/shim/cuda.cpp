// Everything that needs libtorch_cuda. It is a separate shared object, so that a process on a CPU never loads CUDA.
#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>

#include "shim.h"

// torch 2.11 has the original NCCL backend. torch 2.16 has only its successor, with the same c10d interface.
#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
using c10d::ProcessGroupNCCL;
#else
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
using c10d::nccl2::ProcessGroupNCCL;
#endif

using at::cuda::CUDAGraph;

// `src/cuda` declares this struct and the next with the same layout.
struct Properties {
  char name[256];
  unsigned char uuid[16];
  uint64_t memory_bytes;
  int major;
  int minor;
  int multiprocessor_count;
};

struct AllocatorStats {
  uint64_t reserved_bytes;
  uint64_t failure_count;
};

struct Timer {
  at::cuda::CUDAEvent start{cudaEventDefault};
  at::cuda::CUDAEvent end{cudaEventDefault};
};

namespace {

// They are created for each thread, since a stream of libtorch's pool may be one that another thread is capturing.
thread_local std::vector<c10::cuda::CUDAStream> side_streams;
thread_local std::optional<c10::cuda::CUDAStream> replaced_stream;

void order_streams(c10::cuda::CUDAStream first, c10::cuda::CUDAStream second) {
  at::cuda::CUDAEvent event;
  event.record(first);
  event.block(second);
}

}  // namespace

extern "C" {

char* stemloop_cuda_open(int device, Properties* out) {
  return catch_exception([&] {
    at::globalContext().lazyInitDevice(c10::DeviceType::CUDA);
    const auto* properties = at::cuda::getDeviceProperties(device);
    std::memcpy(out->name, properties->name, sizeof out->name);
    std::memcpy(out->uuid, properties->uuid.bytes, sizeof out->uuid);
    out->memory_bytes = properties->totalGlobalMem;
    out->major = properties->major;
    out->minor = properties->minor;
    out->multiprocessor_count = properties->multiProcessorCount;
  });
}

// The default stream cannot be captured, so a thread that computes switches to a pooled stream, once.
char* stemloop_cuda_use_compute_stream(int device) {
  return catch_exception([&] {
    c10::cuda::set_device(device);
    if (c10::cuda::getCurrentCUDAStream(device) == c10::cuda::getDefaultCUDAStream(device)) {
      c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromPool(false, device));
    }
  });
}

// Streams are reused round-robin. The high-priority pool shares none with a thread that may be capturing a graph.
char* stemloop_cuda_use_upload_stream(int device) {
  return catch_exception([&] {
    c10::cuda::set_device(device);
    if (c10::cuda::getCurrentCUDAStream(device) == c10::cuda::getDefaultCUDAStream(device)) {
      c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromPool(true, device));
    }
  });
}

char* stemloop_cuda_get_stream(int device, cudaStream_t* stream) {
  return catch_exception([&] { *stream = c10::cuda::getCurrentCUDAStream(device).stream(); });
}

char* stemloop_cuda_enter_side_stream(int device, size_t index) {
  return catch_exception([&] {
    while (side_streams.size() <= index) {
      cudaStream_t stream;
      C10_CUDA_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
      side_streams.push_back(c10::cuda::getStreamFromExternal(stream, device));
    }
    replaced_stream = c10::cuda::getCurrentCUDAStream(device);
    order_streams(*replaced_stream, side_streams[index]);
    c10::cuda::setCurrentCUDAStream(side_streams[index]);
  });
}

char* stemloop_cuda_leave_side_stream() {
  return catch_exception([] { c10::cuda::setCurrentCUDAStream(replaced_stream.value()); });
}

char* stemloop_cuda_join_side_stream(int device, size_t index) {
  return catch_exception([&] { order_streams(side_streams.at(index), c10::cuda::getCurrentCUDAStream(device)); });
}

char* stemloop_cuda_synchronize(int device) {
  return catch_exception([&] { c10::cuda::getCurrentCUDAStream(device).synchronize(); });
}

char* stemloop_cuda_get_allocator_stats(int device, AllocatorStats* out) {
  return catch_exception([&] {
    const auto stats = c10::cuda::CUDACachingAllocator::getDeviceStats(device);
    out->reserved_bytes = stats.reserved_bytes[0].current;
    out->failure_count = stats.num_ooms;
  });
}

char* stemloop_timer_start(Timer** timer) {
  return catch_exception([&] {
    auto new_timer = std::make_unique<Timer>();
    new_timer->start.record();
    *timer = new_timer.release();
  });
}

char* stemloop_timer_stop(Timer* timer) {
  return catch_exception([&] { timer->end.record(); });
}

char* stemloop_timer_read(Timer* timer, float* milliseconds) {
  return catch_exception([&] {
    timer->end.synchronize();
    *milliseconds = timer->start.elapsed_time(timer->end);
  });
}

void stemloop_timer_free(Timer* timer) { delete timer; }

char* stemloop_cuda_empty_cache() {
  return catch_exception([] { c10::cuda::CUDACachingAllocator::emptyCache(); });
}

char* stemloop_graph_begin_capture(CUDAGraph* pool_owner, CUDAGraph** graph) {
  return catch_exception([&] {
    auto new_graph = std::make_unique<CUDAGraph>();
    const auto pool = pool_owner ? pool_owner->pool() : at::cuda::graph_pool_handle();
    // The mode is relaxed, because NCCL's watchdog and the upload threads make CUDA calls at any time.
    new_graph->capture_begin(pool, cudaStreamCaptureModeRelaxed);
    *graph = new_graph.release();
  });
}

char* stemloop_graph_end_capture(CUDAGraph* graph) {
  return catch_exception([&] { graph->capture_end(); });
}

char* stemloop_graph_replay(CUDAGraph* graph) {
  return catch_exception([&] { graph->replay(); });
}

char* stemloop_graph_free(CUDAGraph* graph) {
  return catch_exception([&] { delete graph; });
}

char* stemloop_nccl_connect(const StoreHandle* store, int rank, int world_size, int device, GroupHandle** group) {
  return catch_exception([&] {
    c10::cuda::set_device(device);
    auto options = ProcessGroupNCCL::Options::create();
    options->timeout = std::chrono::minutes(30);
    auto nccl = c10::make_intrusive<ProcessGroupNCCL>(*store, rank, world_size, options);
    nccl->eagerConnectSingleDevice(at::Device(at::kCUDA, device));
    *group = new GroupHandle(std::move(nccl));
  });
}
}
