#pragma once

#include <string>
#include <unordered_map>

#include "base/bytes.h"
#include "engine/layout.h"

namespace farbuf {

// The facts about a peer's share that a copy on a stored route needs.
struct FarShare {
  uint64_t id;
  uint32_t far_side;
  bool writable;
  std::string name;
};

// A local view. If `share` is set, `layout` is instead a selection of bytes from that peer's share.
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
