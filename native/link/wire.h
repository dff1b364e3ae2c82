// The data protocol, versions 1 and 2. Little-endian; a frame is a header, a body and, in a Data frame, payload.
//
// Request ids count up by one on each link. Each request gets exactly one Done, which the peer sends only when it has
// stopped touching memory for that request. So Done is both the acknowledgement and the fence.
//
// Version 2 adds kSameIndices, a NotificationId on each Notify, and compression.
// A link uses the older of its two ends' versions.
#pragma once

#include <functional>

#include "base/bytes.h"
#include "engine/layout.h"

namespace farbuf::wire {

constexpr int kVersion = 2;

enum class Type : uint8_t {
  // Requests. Except in Notify, the header's `subject` is a share's id, and the body selects some of its bytes.
  Write = 1,  // on a mapping link, the body has the selection and then the source's layout
  Read = 2,
  Checksum = 3,  // the Done frame's body has the checksums
  Map = 4,       // answered by Offer
  Notify = 5,    // subject and length: a NotificationId, or zeros. The body is the message

  Cancel = 16,
  Done = 17,      // body: the result, or the cause of the failure as text
  Progress = 18,  // a long request is still being worked on

  // Data frames, for stream links. `subject` is the position within the transfer, and `length` bytes of payload follow
  // the header. A compressed frame has its payload in the body, in the block format that payload/float_codec.h defines.
  WriteData = 32,
  ReadData = 33,

  // If a Lend comes with a descriptor, the header's `id` is the region's offset in that descriptor's file.
  Lend = 48,      // subject: the id of a `length`-byte region. Its handle is the body, or a passed descriptor
  Offer = 49,     // body: the layout of the bytes that a Read or Map asked for
  Taken = 50,     // the reader has finished; Done then says whether the share stayed valid throughout
  Recall = 51,    // subject: a region to unmap
  Returned = 52,  // subject: a region that is no longer mapped

  // On a message link, some of the frames above carry more:
  // - A Write's body ends with the zero-copy flag (one byte) and the source's Shape (see message_cuts.h).
  // - The Offer that answers a Read carries the source's Shape.
  // - Taken and Done carry one byte: the number of copies made in host memory.
  // In the frames below, `subject` is a queue's index. `length` is the queue's generation, which grows at each Renew.
  WriteCredit = 64,  // body: a Trailer, then a Cut for each message that the destination is ready to receive
  ReadCredit = 65,
  Sent = 66,   // id: the number of the last window sent, when no other is pending
  Renew = 67,  // body: the new queue's address, or why there is none
  Ready = 68,  // the new queue is connected, or the body says why not

  // Compression on message links. A source that can compress adds one byte after its Shape and after each Trailer, to
  // say whether it wants to compress. The destination sends EncodeWrite or EncodeRead only if that byte says yes. The
  // other frames below are sent only after one of those two requests.
  EncodeWrite = 69,  // body: a NumberedSlice, the range to compress
  EncodeRead = 70,
  Encoded = 71,        // id: the slice's number. length: its encoded size, or 0 if it is sent uncompressed
  EncodedCredit = 72,  // credit for a slice. body: a Trailer, the slice's number (u64) and its encoded size (u32)
  Saved = 73,          // precedes a Write's Done. length: how many bytes compression saved
};

struct Header {
  Type type;
  uint8_t compression = 0;  // for a Read: the Compression that the reader asks for
  Code status = Code::Ok;
  uint32_t body_size = 0;
  uint64_t id = 0;
  uint64_t subject = 0;
  uint64_t length = 0;
};
static_assert(sizeof(Header) == 32);

// An encoded layout is a u32 count of runs, then the runs. Each run is this record followed by `count` u32 indices. A
// `count` of 0 means a single piece at `offset`.
struct RunRecord {
  uint64_t region;  // 0 in a selection
  uint64_t offset;
  uint64_t piece_size;
  uint64_t stride;
  uint64_t count;
};

// A special `count`: the run reuses the indices of the last run that had any.
constexpr uint64_t kSameIndices = UINT64_MAX;

using FindRegion = std::function<RegionPtr(uint64_t id)>;

Bytes frame(Header header, std::span<const uint8_t> body = {});
void encode(Bytes& out, const Layout& layout, int version = 1);
LayoutPtr decode(Reader& in, const FindRegion& find_region = nullptr);

}  // namespace farbuf::wire
