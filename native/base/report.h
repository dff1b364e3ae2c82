#pragma once

#include <cstdio>

#include "base/error.h"
#include "farbuf.h"

namespace farbuf {

// Runs `work` and returns 0. If `work` throws, fills in `error` and returns 1, as the C functions in farbuf.h do.
template <typename Work>
int report(farbuf_error* error, Work&& work) {
  Status status = attempt(work);
  if (status.ok()) return 0;
  std::snprintf(error->message, sizeof error->message, "%s", status.message.c_str());
  return 1;
}

}  // namespace farbuf
