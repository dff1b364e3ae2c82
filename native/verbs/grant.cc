#include "verbs/grant.h"

#include <thread>
#include <utility>

#include "base/clock.h"

namespace farbuf::verbs {
namespace {

constexpr auto kBindTimeout = Milliseconds(10'000);
constexpr auto kBindPollInterval = std::chrono::microseconds(20);

void await_binds(Rail& binder, size_t count) {
  ibv_wc room[32];
  for (auto deadline = Clock::now() + kBindTimeout;; std::this_thread::sleep_for(kBindPollInterval)) {
    for (const ibv_wc& completion : binder.poll(room)) {
      if (completion.status != IBV_WC_SUCCESS)
        throw Error(Code::Device, std::string("cannot bind a memory window: ") + api().status_text(completion.status));
      count--;
    }
    if (count == 0) return;
    if (Clock::now() > deadline) throw Error(Code::Device, "the NIC did not finish binding a memory window");
  }
}

}  // namespace

void Grant::check_live() const {
  if (revoked_) throw Error(Code::Stale, "the share was revoked");
}

void Grant::add(std::shared_ptr<Registration> registration) {
  std::lock_guard lock(mutex_);
  check_live();
  registrations_.push_back(std::move(registration));
}

// Type 1 memory windows belong to the protection domain, so every queue pair of the NIC accepts their keys.
std::vector<uint32_t> Grant::bind(Rail& binder, std::span<const Window> windows) {
  std::vector<Bound> made;
  std::vector<uint32_t> keys;
  size_t in_flight = 0;
  for (const Window& it : windows) {
    made.push_back({binder.device(), it.registration, binder.device()->new_window()});
    ibv_mw* window = made.back().window.get();
    ibv_mw_bind request{0, IBV_SEND_SIGNALED, {it.registration->region(), it.iova, it.length, it.access}};
    binder.post_bind(window, request);
    keys.push_back(window->rkey);
    if (++in_flight == binder.shape().depth) await_binds(binder, std::exchange(in_flight, 0));
  }
  await_binds(binder, in_flight);

  std::lock_guard lock(mutex_);
  check_live();
  for (Bound& it : made) bound_.push_back(std::move(it));
  return keys;
}

void Grant::revoke() {
  std::lock_guard lock(mutex_);
  revoked_ = true;
  auto withdraw = [&](auto step) {
    if (Status status = attempt(step); !status.ok()) failure_ = status;
  };
  for (Bound& it : std::exchange(bound_, {})) {
    it.device->retire(it.window->rkey);
    withdraw([&] { check(ibv_dealloc_mw(it.window.release()), "withdraw a memory window"); });
  }
  for (const auto& it : std::exchange(registrations_, {})) withdraw([&] { it->release(); });
  if (!failure_.ok()) throw Error(failure_.code, failure_.message);
}

}  // namespace farbuf::verbs
