#pragma once

#include "bindings/support.h"
#include "engine/layout.h"

namespace farbuf::bindings {

void export_layouts(Napi::Object exports);
void export_host(Napi::Object exports);
void export_clients(Napi::Object exports);
void export_engine(Napi::Object exports);

inline const LayoutPtr& to_layout(const Napi::Value& value) { return from_handle<const Layout>(value); }

// Returns the C table inside a Node-API external, after checking its tag. `what` names the value in the error.
template <typename Table>
const Table& tagged_table(const Napi::Value& value, const napi_type_tag& tag, const char* what, size_t least_size = 0) {
  auto external = value.As<Napi::External<Table>>();
  if (!value.IsExternal() || !external.CheckTypeTag(&tag) || external.Data()->struct_size < least_size)
    throw Error(Code::Invalid, std::string(what) + " is not an external with farbuf.h's tag");
  return *external.Data();
}

}  // namespace farbuf::bindings
