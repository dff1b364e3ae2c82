#include "gpunetio/doca.h"

#include <map>

#include "gpunetio/kernel_arguments.h"

namespace farbuf::gpunetio::doca {
namespace {

// The major versions that farbuf can open. Others are not tried, since each major version changes the host interface.
constexpr uint32_t kMajors[] = {4, 3};

Api load_functions(const Library& library, uint32_t major) {
  Api found{library};
  check(found.version(&found.library_version), "read DOCA GPUNetIO's version");
  std::string name = "DOCA GPUNetIO " + format_version(found.library_version);
  if (found.library_version >> 16 != major || found.accepts_host_code(major << 16) != 0) {
    throw Error(Code::Protocol, name + " does not have the host interface of version " + std::to_string(major));
  }
  if (found.accepts_device_code(kDeviceCodeVersion) != 0) {
    throw Error(Code::Protocol, name + " refuses device code of version " + format_version(kDeviceCodeVersion));
  }
  return found;
}

Api open_library() {
  for (uint32_t major : kMajors) {
    std::string name = "libdoca_gpunetio_host.so." + std::to_string(major);
    if (attempt([&] { Library{name}; }).ok()) return load_functions(Library(name), major);
  }
  throw Error(Code::NoPath, "cannot load libdoca_gpunetio_host.so.4 or .3");
}

}  // namespace

std::string format_version(uint32_t version) {
  return std::to_string(version >> 16) + "." + std::to_string(version >> 8 & 0xff) + "." +
         std::to_string(version & 0xff);
}

const Api& api() {
  static const Api& functions = *new Api(open_library());
  return functions;
}

void check(Result result, std::string_view action) {
  if (result == 0) return;
  const std::map<Result, const char*> names{{2, "NOT_PERMITTED"}, {4, "NOT_SUPPORTED"},  {6, "INVALID_VALUE"},
                                            {7, "NO_MEMORY"},     {8, "INITIALIZATION"}, {18, "BAD_STATE"},
                                            {21, "DRIVER"},       {22, "UNEXPECTED"}};
  auto name = names.find(result);
  throw Error(Code::Device, "cannot " + std::string(action) + ": DOCA_ERROR_" +
                                (name == names.end() ? std::to_string(result) : name->second));
}

}  // namespace farbuf::gpunetio::doca
