// Simulates registration and DMA. GPU memory is registered by address, as with nvidia_peermem, and is accessed through
// the CUDA driver's copy functions.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "cuda/driver.h"
#include "fabric.h"

namespace fabric {
namespace {

namespace cuda = farbuf::cuda;

constexpr uint32_t kBadKeyBit = 1u << 31;

// Whether `address` is GPU memory. The CPU cannot read such memory, so write(2) from it fails.
bool is_on_gpu(void* address) {
  int ends[2];
  if (::pipe2(ends, O_CLOEXEC) != 0) stand_in::violation("no descriptors are left");
  farbuf::Descriptor reader(ends[0]), writer(ends[1]);
  return ::write(writer.get(), address, 1) < 0;
}

struct Engine {
  Engine() {
    cuda::check(cuda::api().retain_context(&context, 0), "make the NIC's context");
    cuda::api().push_context(context);
    cuda::check(cuda::api().stream_create(&stream, cuda::kStreamNonBlocking), "make the NIC's stream");
    cuda::check(cuda::api().host_allocate(reinterpret_cast<void**>(&buffer), kLargestBurst, 0), "pin the NIC's buffer");
    cuda::api().pop_context(&context);
  }

  // Calls copy(piece, its address in the host staging buffer) for each piece on the GPU, and waits for those copies.
  template <typename Copy>
  void transfer(std::span<const Piece> pieces, Copy copy) {
    cuda::api().push_context(context);
    uint8_t* place = buffer;
    for (const Piece& piece : pieces) {
      if (piece.on_gpu && copy(piece, place) != cuda::kSuccess) stand_in::violation("registered GPU memory is gone");
      place += piece.length;
    }
    if (cuda::api().stream_synchronize(stream) != cuda::kSuccess) stand_in::violation("the GPU failed under a DMA");
    cuda::ContextHandle popped;
    cuda::api().pop_context(&popped);
  }

  std::mutex mutex;
  cuda::ContextHandle context;
  cuda::StreamHandle stream;
  uint8_t* buffer;
};

Engine& engine() {
  static auto* only = new Engine;
  return *only;
}

bool any_on_gpu(std::span<const Piece> pieces) { return std::ranges::any_of(pieces, &Piece::on_gpu); }

}  // namespace

void prepare_gpu() { engine(); }

bool find_piece(const ibv_pd* domain, uint32_t key, uint64_t address, uint64_t length, unsigned access, Piece& found) {
  auto [bytes, region] = stand_in::translate(domain, key, address, length, access);
  found = {reinterpret_cast<uint64_t>(bytes), length, region && region->on_gpu};
  return region != nullptr;
}

void gather(std::span<const Piece> pieces, uint8_t* bytes) {
  std::unique_lock<std::mutex> lock;
  if (any_on_gpu(pieces)) {
    lock = std::unique_lock(engine().mutex);
    engine().transfer(pieces, [](const Piece& piece, uint8_t* place) {
      return cuda::api().download(place, piece.address, piece.length, engine().stream);
    });
  }
  for (size_t at = 0; const Piece& piece : pieces) {
    std::memcpy(bytes + at, piece.on_gpu ? engine().buffer + at : reinterpret_cast<void*>(piece.address), piece.length);
    at += piece.length;
  }
}

void scatter(std::span<const Piece> pieces, const uint8_t* bytes) {
  std::unique_lock<std::mutex> lock;
  if (any_on_gpu(pieces)) lock = std::unique_lock(engine().mutex);
  for (size_t at = 0; const Piece& piece : pieces) {
    std::memcpy(piece.on_gpu ? engine().buffer + at : reinterpret_cast<void*>(piece.address), bytes + at, piece.length);
    at += piece.length;
  }
  if (!lock) return;
  engine().transfer(pieces, [](const Piece& piece, uint8_t* place) {
    return cuda::api().upload(piece.address, place, piece.length, engine().stream);
  });
}

}  // namespace fabric

using namespace fabric;

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* address, size_t length, uint64_t iova, unsigned access) {
  if (length == 0) return stand_in::refuse<ibv_mr>(EINVAL);
  bool on_gpu = is_on_gpu(address);
  if (on_gpu) prepare_gpu();
  std::lock_guard lock(stand_in::mutex);
  auto* region = new stand_in::Region{
      {domain->context, domain, address, length}, static_cast<uint8_t*>(address), iova, access, on_gpu};
  if (!stand_in::add_keys(*region)) stand_in::violation("no keys are left");
  // FAKE_DOCA_BAD_KEY: return a key that the NIC will reject.
  if (on_gpu && access & IBV_ACCESS_REMOTE_WRITE && stand_in::setting("FAKE_DOCA_BAD_KEY", 0))
    region->rkey ^= kBadKeyBit;
  return region;
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd*, uint64_t, size_t, uint64_t, int, int) {
  return stand_in::refuse<ibv_mr>(EOPNOTSUPP);
}

int ibv_dereg_mr(ibv_mr* registered) {
  std::lock_guard lock(stand_in::mutex);
  auto* region = static_cast<stand_in::Region*>(registered);
  region->rkey &= ~kBadKeyBit;
  stand_in::remove_keys(*region);
  delete region;
  return 0;
}
