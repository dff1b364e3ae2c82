#include "payload/compressor.h"

#include "payload/float_codec.h"

namespace farbuf {
namespace {

// The largest encoded size that is accepted. A slice that shrinks by less than 1/32 is not worth decoding.
uint64_t room_for(uint64_t length) { return length - length / 32 - 1; }

uint8_t* block_buffer() {
  thread_local Bytes own(codec::kBlockBytes);
  return own.data();
}

// Returns the address of a range, or null if it is not contiguous.
uint8_t* contiguous(const Layout& layout, uint64_t position, uint64_t length) {
  farbuf_span span = layout.span(position, length);
  farbuf_extent front = farbuf_span_front(&span);
  return front.length == length ? pointer_to(front.address) : nullptr;
}

// One slice of a layout. `staging` is a host buffer for it, or null if the CPU can access the memory directly.
struct Slice {
  const Layout& layout;
  uint64_t position, length;
  uint8_t* staging;

  // Returns the block at `offset`. It is copied to a buffer unless it lies in contiguous CPU memory.
  std::span<const uint8_t> read_block(uint64_t offset) const {
    uint64_t size = std::min<uint64_t>(codec::kBlockBytes, length - offset);
    if (uint8_t* in_place = staging ? nullptr : contiguous(layout, position + offset, size)) return {in_place, size};
    uint8_t* buffer = staging ? staging : block_buffer();
    layout.memory().read(layout, position + offset, size, buffer);
    return {buffer, size};
  }

  double estimate_saving() const {
    return codec::estimate_saving(read_block(length / 2 / codec::kBlockBytes * codec::kBlockBytes));
  }

  // If `staging` is set, the caller must already have read the slice into it.
  size_t encode_on_cpu(std::span<uint8_t> out) const {
    if (staging) return codec::encode({staging, length}, out);
    size_t written = 0;
    for (uint64_t offset = 0; offset < length; offset += codec::kBlockBytes) {
      size_t size = codec::encode(read_block(offset), out.subspan(written));
      if (size == 0) return 0;
      written += size;
    }
    return written;
  }

  size_t encode_on_device() const {
    const farbuf_memory& table = *layout.memory().table();
    size_t size = 0;
    call_table(Code::Device, table, table.encode, layout.span(position, length), staging, room_for(length), &size);
    return size;
  }

  void decode_on_cpu(std::span<const uint8_t> encoded) const {
    codec::each_block(encoded, length, [&](const codec::Block& block, uint64_t offset) {
      uint8_t* place = staging ? staging + offset : contiguous(layout, position + offset, block.header.size);
      codec::decode(block, place ? place : block_buffer());
      if (!place) layout.memory().write(layout, position + offset, block.header.size, block_buffer());
    });
    if (staging) layout.memory().write(layout, position, length, staging);
  }

  void decode_on_device(std::span<const uint8_t> encoded) const {
    const farbuf_memory& table = *layout.memory().table();
    if (staging) std::ranges::copy(encoded, staging);
    call_table(Code::Device, table, table.decode, layout.span(position, length), staging ? staging : encoded.data(),
               encoded.size());
  }
};

}  // namespace

void EncodedSlice::leave_staging(size_t capacity) {
  if (!staging_) return;
  heap_ = std::make_unique_for_overwrite<uint8_t[]>(capacity);
  std::ranges::copy(bytes(), heap_.get());
  staging_.reset();
}

Coder coder_of(const Job& job) {
  const Memory& memory = job.layout().memory();
  const farbuf_memory* table = memory.table();
  return !memory.cpu_reachable() && table && table->encode && table->decode ? Coder::Device : Coder::Cpu;
}

bool Compressor::wants(const Job& job) {
  if (job.compression != Compression::Auto) return job.compression == Compression::Always;
  return policy.is_worth_trying(coder_of(job), Clock::now());
}

EncodedSlice Compressor::encode(StagingPool& pool, Job& job, uint64_t position, uint64_t length) {
  const Layout& layout = job.layout();
  StagingPool::Loan staging;
  if (!layout.memory().cpu_reachable() && !pool.borrow_for(job, staging)) return {};
  Slice slice{layout, position, length, staging ? staging->data() : nullptr};
  Coder coder = coder_of(job);
  EncodedSlice encoded;
  job.try_touch([&] {
    bool needs_sample = job.compression == Compression::Auto && !policy.is_paying();
    if (needs_sample && !policy.note_saving(coder, slice.estimate_saving(), Clock::now())) return;
    // Stage before the timer starts: an uncompressed slice would be staged too, so this is not a cost of encoding.
    if (staging && coder == Coder::Cpu) layout.memory().read(layout, position, length, slice.staging);
    auto started = Clock::now();
    encoded = coder == Coder::Cpu ? EncodedSlice(room_for(length)) : EncodedSlice(std::move(staging));
    encoded.size =
        coder == Coder::Cpu ? slice.encode_on_cpu({encoded.data(), room_for(length)}) : slice.encode_on_device();
    auto ended = Clock::now();
    if (encoded.size > 0) policy.note_encoded(coder, length, ended - started);
    policy.note_saving(coder, encoded.size > 0 ? 1 - static_cast<double>(encoded.size) / length : 0, ended);
  });
  return encoded.size > 0 ? std::move(encoded) : EncodedSlice();
}

bool decode_slice(StagingPool& pool, Job& job, uint64_t position, uint64_t length, std::span<const uint8_t> encoded,
                  bool is_staged) {
  StagingPool::Loan staging;
  if (!job.layout().memory().cpu_reachable() && !is_staged && !pool.borrow_for(job, staging)) return false;
  Slice slice{job.layout(), position, length, staging ? staging->data() : nullptr};
  job.saved += length - encoded.size();
  return job.try_touch(
      [&] { coder_of(job) == Coder::Cpu ? slice.decode_on_cpu(encoded) : slice.decode_on_device(encoded); });
}

}  // namespace farbuf
