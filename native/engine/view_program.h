#pragma once

#include <string>
#include <unordered_map>

#include "base/bytes.h"
#include "engine/layout.h"

namespace farbuf {

// What the engine must know about a peer's share to start a copy without calling the planner.
struct FarShare {
  uint64_t id;
  uint32_t far_side;
  bool writable;
  std::string name;
};

// A view of local memory or, if `share` is set, of a peer's share. For a share, `layout` holds offsets into it.
struct PlacedView {
  LayoutPtr layout;
  std::shared_ptr<const FarShare> share{};
};

// Builds views from the binary form that docs/local-protocol.md describes. It throws for any view that is not valid.
class ViewProgram {
 public:
  using Known = std::unordered_map<uint64_t, PlacedView>;

  ViewProgram(Reader& program, const Known& known, const std::shared_ptr<Memory>& host)
      : program_(program), known_(known), host_(host) {}

  PlacedView next();

 private:
  struct Parts {
    std::vector<LayoutPtr> layouts;
    std::shared_ptr<const FarShare> share;
  };

  PlacedView array();
  LayoutPtr page_selection();
  Parts parts();

  Reader& program_;
  const Known& known_;
  const std::shared_ptr<Memory>& host_;
};

}  // namespace farbuf
