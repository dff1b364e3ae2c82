#pragma once

#include <cstdio>

#include "base/error.h"
#include "farbuf.h"

namespace farbuf {

// Runs `work` for a function in a C table. Returns 0, or fills in `error` and returns 1 if it throws.
template <typename Work>
int report(farbuf_error* error, Work&& work) {
  Status status = attempt(work);
  if (status.ok()) return 0;
  std::snprintf(error->message, sizeof error->message, "%s", status.message.c_str());
  return 1;
}

}  // namespace farbuf
