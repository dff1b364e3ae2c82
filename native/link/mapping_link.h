#pragma once

#include "link/borrowed.h"
#include "link/link.h"

namespace farbuf {

// A link between two processes of one user on one host. The destination's process maps the source and does the copying.
// So no peer ever writes to a process's memory, and the process can fence that memory without the peer's help.
class MappingLink : public Link {
 public:
  // `opener` maps the peer's regions. It is the host provider for file descriptors, or a GPU for device handles.
  // `siblings` are the other devices of the same type. A region that lies on a sibling is mapped through that sibling.
  // `lifeline` is a socket that carries no data. Each process closes its end once it has unmapped all of the other's
  // regions, even if the link has broken.
  MappingLink(Context& context, Ticket ticket, Descriptor socket, Descriptor lifeline, std::shared_ptr<Memory> opener,
              std::vector<std::shared_ptr<Memory>> siblings);

  void recall(const Region& region) override;

 private:
  void describe(Request& request) override;
  void on_read_landed(uint64_t id) override;
  void serve_write(uint64_t id, const JobPtr& job, Reader& rest) override;
  void serve_read(uint64_t id, const JobPtr& job) override;
  void on_own_frame(Lane& lane, const wire::Header& header) override;
  void on_closed() override;

  void lend(Job& job, Bytes& description);
  void on_lend(const wire::Header& header, const Bytes& handle, Descriptor file);
  void on_offer(const RequestPtr& request, const Bytes& body);
  void pull(const JobPtr& job, Reader& source);
  RegionPtr alias(Reader& source, bool writable);
  std::shared_ptr<Borrowed> find_borrowed(uint64_t id);
  const std::shared_ptr<Memory>& opener_for(const Borrowed& borrowed) const;

  const std::shared_ptr<Memory> opener_;
  const std::vector<std::shared_ptr<Memory>> siblings_;
  const std::shared_ptr<Socket> lifeline_;

  std::mutex loans_mutex_;
  std::shared_ptr<void> borrowing_;  // dropping the last reference closes our end of `lifeline_`; null after close
  std::unordered_map<uint64_t, std::shared_ptr<void>> lent_;
  std::unordered_map<uint64_t, std::shared_ptr<Borrowed>> borrowed_;
  bool lending_ = true;
};

}  // namespace farbuf
