/* Reads and writes one kind of memory for farbuf. The "device" is the C heap: replace it with your device's calls. */
#include <stdlib.h>
#include <string.h>

#include "farbuf.h"
#include "napi.h"

static void* pointer_to(uint64_t address) { return (void*)(uintptr_t)address; }

/* The engine calls read_span and write_span from several threads at once. To fail, set error->message and return 1. */
static int read_span(void* self, farbuf_span from, void* host, farbuf_error* error) {
  char* next = host;
  for (farbuf_extent extent; farbuf_span_next(&from, &extent); next += extent.length) {
    memcpy(next, pointer_to(extent.address), extent.length);
  }
  return 0;
}

static int write_span(void* self, farbuf_span to, const void* host, farbuf_error* error) {
  const char* next = host;
  for (farbuf_extent extent; farbuf_span_next(&to, &extent); next += extent.length) {
    memcpy(pointer_to(extent.address), next, extent.length);
  }
  return 0;
}

static farbuf_memory table = {
    .abi_version = FARBUF_ABI_VERSION,
    .struct_size = sizeof(farbuf_memory),
    .read = read_span,
    .write = write_span,
};

static bool get_argument(napi_env env, napi_callback_info info, uint64_t* value) {
  size_t count = 1;
  napi_value argument;
  bool lossless = false;
  if (!napi_get_cb_info(env, info, &count, &argument, NULL, NULL)) {
    napi_get_value_bigint_uint64(env, argument, value, &lossless);
  }
  if (!lossless) napi_throw_type_error(env, NULL, "expected a bigint");
  return lossless;
}

static napi_value allocate(napi_env env, napi_callback_info info) {
  uint64_t size;
  napi_value address = NULL;
  if (get_argument(env, info, &size)) napi_create_bigint_uint64(env, (uintptr_t)calloc(size, 1), &address);
  return address;
}

static napi_value release(napi_env env, napi_callback_info info) {
  uint64_t address;
  if (get_argument(env, info, &address)) free(pointer_to(address));
  return NULL;
}

static void export_function(napi_env env, napi_value exports, const char* name, napi_callback callback) {
  napi_value function;
  if (napi_create_function(env, name, NAPI_AUTO_LENGTH, callback, NULL, &function)) return;
  napi_set_named_property(env, exports, name, function);
}

/* Node.js calls this, by name, when the addon is loaded. */
napi_value napi_register_module_v1(napi_env env, napi_value exports) {
  static const napi_type_tag tag = {FARBUF_MEMORY_TAG_LOWER, FARBUF_MEMORY_TAG_UPPER};
  napi_value external;
  if (!napi_create_external(env, &table, NULL, NULL, &external) && !napi_type_tag_object(env, external, &tag)) {
    napi_set_named_property(env, exports, "table", external);
  }
  export_function(env, exports, "allocate", allocate);
  export_function(env, exports, "release", release);
  return exports;
}
