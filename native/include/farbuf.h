/* The function tables that a native memory provider or transport implements. Plain C, no dependencies. */
#ifndef FARBUF_H
#define FARBUF_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FARBUF_ABI_VERSION 1

/* The most bytes that one call of a provider's read or write is asked to move. */
#define FARBUF_STAGING_BYTES (4u << 20)

/* Checksums are CRC32C over logical blocks of this size; the last block may be short. */
#define FARBUF_CHECKSUM_BLOCK (64u << 10)

/* Tag the Node-API external that holds a farbuf_memory with these two words. */
#define FARBUF_MEMORY_TAG_LOWER 0x6661726275662d6dULL
#define FARBUF_MEMORY_TAG_UPPER 0x656d6f72792d7631ULL

/* Pieces of equal size: piece i is at address + indices[i] * stride. If indices is NULL, one piece at address. */
typedef struct farbuf_run {
  uint64_t start; /* where the run begins among the bytes of its view */
  uint64_t address;
  uint64_t piece_size;
  uint64_t stride;
  uint64_t count;
  const uint32_t* indices;
} farbuf_run;

/* The bytes [position, position + length) of a view. runs[0] is the run that contains the first byte. */
typedef struct farbuf_span {
  const farbuf_run* runs;
  uint64_t position;
  uint64_t length;
} farbuf_span;

typedef struct farbuf_extent {
  uint64_t address;
  uint64_t length;
} farbuf_extent;

typedef struct farbuf_error {
  char message[256];
} farbuf_error;

/* What another process on this host needs to map an allocation. */
typedef struct farbuf_handle {
  uint32_t length;
  uint8_t bytes[124];
} farbuf_handle;

/* The CPU may load and store at this memory's addresses; read and write may then be NULL. */
#define FARBUF_MEMORY_CPU 1u

/*
 * One kind of memory. The engine calls these functions from several threads at once. Each blocks until its work is
 * complete and visible to the device. It returns 0 on success, or fills in the error and returns nonzero. Members after
 * write are optional. New ones are only appended, and struct_size tells which exist.
 */
typedef struct farbuf_memory {
  uint32_t abi_version;
  uint32_t struct_size;
  uint64_t flags;
  void* self;

  int (*read)(void* self, farbuf_span from, void* host, farbuf_error* error);
  int (*write)(void* self, farbuf_span to, const void* host, farbuf_error* error);

  /* reaches returns 1 if copy can access the other memory, which may be this one. copy moves bytes without staging. */
  int (*reaches)(void* self, const struct farbuf_memory* other);
  int (*copy)(void* self, farbuf_span from, farbuf_span to, farbuf_error* error);

  /* Writes one CRC32C for each block of the span. */
  int (*checksum)(void* self, farbuf_span span, uint32_t* sums, farbuf_error* error);

  /* Prepares a staging buffer for read and write, for example by page-locking it. */
  int (*pin)(void* self, void* host, size_t size, farbuf_error* error);
  void (*unpin)(void* self, void* host);

  /* Lets a process on the same host map a region. */
  int (*export_handle)(void* self, uint64_t address, uint64_t size, farbuf_handle* handle, farbuf_error* error);
  int (*open_handle)(void* self, const farbuf_handle* handle, uint64_t size, uint64_t* address, farbuf_error* error);
  void (*close_handle)(void* self, const farbuf_handle* handle, uint64_t address);
  /* Returns 1 if the memory behind a handle is on this device. Handles are opened there if possible. */
  int (*holds)(void* self, const farbuf_handle* handle);

  /*
   * The codec of native/payload/float_format.h on the device, so that fewer bytes cross its bus. Give both or neither.
   * `host` is a staging buffer. encode sets `size` to 0 if it needs more than `room` bytes. decode's input comes from a
   * peer, so it must fail unless the blocks are valid and fill the span exactly.
   */
  int (*encode)(void* self, farbuf_span from, void* host, size_t room, size_t* size, farbuf_error* error);
  int (*decode)(void* self, farbuf_span to, const void* host, size_t size, farbuf_error* error);
} farbuf_memory;

/* Tag the Node-API external that holds a farbuf_queue with these two words. */
#define FARBUF_QUEUE_TAG_LOWER 0x6661726275662d71ULL
#define FARBUF_QUEUE_TAG_UPPER 0x756575652d2d7631ULL

typedef struct farbuf_completions {
  uint32_t sent, received; /* counts of successes; they complete in posting order */
  uint32_t receive_failed; /* if poll fails: 1 for a failed receive, 0 for a failed send */
} farbuf_completions;

/*
 * One connected queue of a message link: the n-th send fills the peer's n-th receive, unless a message is lost. A
 * message is a whole number of frames, and a receive of the same length is posted before it is sent. reach is called
 * from any thread, the rest from one at a time. Return values are as in farbuf_memory. Members are only appended.
 */
typedef struct farbuf_queue {
  uint32_t abi_version;
  uint32_t struct_size;
  void* self;

  /* frame_bytes, depth and message_frames must be equal at both ends. */
  uint32_t frame_bytes;
  uint32_t depth;          /* frames that may be posted in each direction; more than 2 * message_frames + 1 */
  uint32_t message_frames; /* frames in the longest message */
  uint32_t patience_ms;    /* a message that has not completed by then counts as lost */
  void* staging;           /* a buffer of 4 * depth frames that the device can access */

  /* The engine owns the queue from retain until release. */
  void (*retain)(void* self);
  void (*release)(void* self);

  /* Returns how many bytes from address one message may cover, or 0 if they must be staged. */
  uint64_t (*reach)(void* self, uint64_t address);

  int (*send)(void* self, uint64_t address, uint32_t length, farbuf_error* error);
  int (*receive)(void* self, uint64_t address, uint32_t length, farbuf_error* error);
  /* Never blocks. On a failed completion, it counts the earlier ones and returns an error. */
  int (*poll)(void* self, farbuf_completions* done, farbuf_error* error);

  /* The fence: once it succeeds, no posted work moves a byte or completes. It may be called repeatedly. */
  int (*destroy)(void* self, farbuf_error* error);
  /* After destroy, both ends create and then connect to the other's address. */
  int (*create)(void* self, farbuf_handle* address, farbuf_error* error);
  int (*connect)(void* self, const farbuf_handle* peer, farbuf_error* error);

  /* How long the engine waits for a cancelled transfer's messages to complete before it calls destroy. May be 0. */
  uint32_t drain_ms;
} farbuf_queue;

/* Tag the Node-API external that holds a farbuf_poster with these two words. */
#define FARBUF_POSTER_TAG_LOWER 0x6661726275662d70ULL
#define FARBUF_POSTER_TAG_UPPER 0x6f737465722d7631ULL

/*
 * The local or remote side of an RDMA transfer. `key` is the words that the plugin gave the engine to cache; on the
 * local side, those of all its regions in turn. An extent's address is an offset into the memory that the key covers.
 */
typedef struct farbuf_move_end {
  const farbuf_extent* extents;
  size_t extent_count;
  const uint64_t* key;
  size_t key_words;
} farbuf_move_end;

enum {
  FARBUF_MOVE_LANDED,  /* every byte is in place */
  FARBUF_MOVE_STOPPED, /* cancelled or refused, and the peer acknowledged all that was sent */
  FARBUF_MOVE_BROKEN   /* the link is broken, and the device no longer touches the local memory */
};

/* One read or write. Its arrays are valid only during the call of start. */
typedef struct farbuf_move {
  uint64_t id;
  int writes;
  farbuf_move_end local;
  farbuf_move_end remote;
  void* context;
  /* The plugin calls this once, from any thread, when no more bytes can move. The message must not be NULL. */
  void (*done)(void* context, uint64_t id, int outcome, const char* message);
} farbuf_move;

/*
 * The plugin's end of a one-sided link, which starts RDMA reads and writes. Any thread may call these functions, and
 * only stop blocks. New members are only appended.
 */
typedef struct farbuf_poster {
  uint32_t abi_version;
  uint32_t struct_size;
  void* self;

  /* The engine may call the other functions from retain until release. */
  void (*retain)(void* self);
  void (*release)(void* self);

  void (*start)(void* self, const farbuf_move* move);
  /* Stops posting the rest of a transfer. An unknown id is ignored. */
  void (*cancel)(void* self, uint64_t id);
  /* Breaks the link, which ends every transfer on it. */
  void (*sever)(void* self, const char* reason);
  /* Like sever, but returns only after the last call of any transfer's done. */
  void (*stop)(void* self);
  /* Returns a number that changes whenever bytes have moved. */
  uint64_t (*progress)(void* self);
} farbuf_poster;

/* Tag the Node-API external that holds a farbuf_grant with these two words. */
#define FARBUF_GRANT_TAG_LOWER 0x6661726275662d67ULL
#define FARBUF_GRANT_TAG_UPPER 0x72616e742d2d7631ULL

/* An RDMA key that this node has given to a peer for one share. New members are only appended. */
typedef struct farbuf_grant {
  uint32_t abi_version;
  uint32_t struct_size;
  void* self;

  void (*retain)(void* self);
  void (*release)(void* self);

  /* Returns 0 once the key can no longer move a byte. It may block, and may be called from any thread, repeatedly. */
  int (*revoke)(void* self, farbuf_error* error);
} farbuf_grant;

/* Returns the first contiguous bytes of a non-empty span, up to the end of their piece. */
static inline farbuf_extent farbuf_span_front(const farbuf_span* span) {
  const farbuf_run* run = span->runs;
  uint64_t inside = span->position - run->start;
  farbuf_extent extent;
  extent.address = run->address;
  if (run->indices) {
    extent.address += run->indices[inside / run->piece_size] * run->stride;
    inside %= run->piece_size;
  }
  extent.address += inside;
  extent.length = run->piece_size - inside < span->length ? run->piece_size - inside : span->length;
  return extent;
}

static inline void farbuf_span_skip(farbuf_span* span, uint64_t bytes) {
  span->position += bytes;
  span->length -= bytes;
  while (span->length && span->position - span->runs->start >= span->runs->piece_size * span->runs->count) span->runs++;
}

/* Takes the next extent off a span, adjacent pieces merged. Returns 0 once the span is empty. */
static inline int farbuf_span_next(farbuf_span* span, farbuf_extent* extent) {
  if (!span->length) return 0;
  *extent = farbuf_span_front(span);
  farbuf_span_skip(span, extent->length);
  while (span->length) {
    farbuf_extent next = farbuf_span_front(span);
    if (next.address != extent->address + extent->length) break;
    extent->length += next.length;
    farbuf_span_skip(span, next.length);
  }
  return 1;
}

#ifdef __cplusplus
}
#endif
#endif
