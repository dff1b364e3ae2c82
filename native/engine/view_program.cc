#include "engine/view_program.h"

#include <array>

namespace farbuf {

PlacedView ViewProgram::next() {
  switch (program_.read<char>()) {
    case 'K': {
      auto found = known_.find(program_.read<uint64_t>());
      if (found == known_.end()) throw Error(Code::Stale, "the view is not known");
      return found->second;
    }
    case 'A':
      return array();
    case 'S': {
      auto [offset, length] = program_.read<std::array<uint64_t, 2>>();
      PlacedView base = next();
      return {base.layout->select(*Layout::range(offset, length)), std::move(base.share)};
    }
    case 'P': {
      LayoutPtr selection = page_selection();
      Parts layers = parts();
      return {Layout::select_each(layers.layouts, *selection), std::move(layers.share)};
    }
    case 'J': {
      Parts joined = parts();
      return {Layout::concat(joined.layouts), std::move(joined.share)};
    }
    default:
      throw Error(Code::Protocol, "a view is of an unknown form");
  }
}

PlacedView ViewProgram::array() {
  auto [address, size] = program_.read<std::array<uint64_t, 2>>();
  return {Layout::whole(std::make_shared<Region>(Region{host_, address, size}))};
}

LayoutPtr ViewProgram::page_selection() {
  auto [size, stride, offset, count, width, largest] = program_.read<std::array<uint64_t, 6>>();
  Reader table(program_.take(count * width));
  std::vector<uint32_t> indices(count);
  for (uint32_t& index : indices) {
    uint64_t given = width == 4 ? table.read<uint32_t>() : table.read<uint64_t>();
    if (given > largest) throw Error(Code::OutOfRange, "a page index is negative or too large");
    index = static_cast<uint32_t>(given);
  }
  return Layout::pages(offset, size, stride, IndexTable::of(std::move(indices)));
}

ViewProgram::Parts ViewProgram::parts() {
  Parts all;
  const Memory* memory = nullptr;
  for (auto left = program_.read<uint64_t>(); left > 0; left--) {
    PlacedView part = next();
    // The check below needs each part's kind of memory, and an empty part has none. Skipping the part would leave its
    // regions unchecked. So throw, which hands the copy to the planner.
    if (part.layout->size() == 0) throw Error(Code::Invalid, "a part is empty");
    const Memory* its_memory = part.share ? nullptr : &part.layout->memory();
    if (!all.layouts.empty() && (part.share != all.share || its_memory != memory))
      throw Error(Code::Invalid, "the parts lie in different places");
    memory = its_memory;
    all.share = std::move(part.share);
    all.layouts.push_back(std::move(part.layout));
  }
  return all;
}

}  // namespace farbuf
