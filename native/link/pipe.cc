#include "link/pipe.h"

#include <algorithm>

#include "base/polling.h"

namespace farbuf {

void Pipe::receive_all(void* data, size_t size, Clock::duration polling) {
  for (size_t done = 0; done < size;) {
    iovec rest{static_cast<char*>(data) + done, size - done};
    size_t received = 0;
    if (!poll_for(polling, [&] { return (received = receive_some({&rest, 1})) > 0; })) wait_for_bytes();
    done += received;
  }
}

size_t SocketPipe::receive_some(std::span<iovec> vectors) {
  if (ahead_.empty()) {
    if (vectors.size() > 1 || vectors.front().iov_len >= sizeof buffer_) return socket_.receive_some(vectors);
    iovec whole{buffer_, sizeof buffer_};
    ahead_ = {buffer_, socket_.receive_some({&whole, 1})};
  }
  size_t had = ahead_.size();
  for (const iovec& vector : vectors) {
    if (ahead_.empty()) break;
    size_t step = std::min(vector.iov_len, ahead_.size());
    std::memcpy(vector.iov_base, ahead_.data(), step);
    ahead_ = ahead_.subspan(step);
  }
  return had - ahead_.size();
}

}  // namespace farbuf
