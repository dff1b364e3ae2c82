// Runs Node.js on a thread of a host program, such as Python. This "guest" never handles signals or ends the process.
#include <node.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "embed/hooks.h"

namespace {

// One Node.js environment. It is never destroyed, since any thread of the host program may still wait for it.
struct Guest {
  std::vector<std::string> arguments;
  int socket;  // the guest's end of its socket pair with the host program

  std::mutex mutex{};
  std::condition_variable changed{};
  node::Environment* environment = nullptr;
  bool stopping = false, ended = false;
  std::string report{};
};

// V8 can be initialized only once in a process, so all guests share it and it is never shut down.
const node::InitializationResult& start_process(const std::string& program) {
  using namespace node::ProcessInitializationFlags;
  // V8's memory protection keys are off: with them, only this thread and its descendants could run JavaScript.
  static const auto* result = new auto(node::InitializeOncePerProcess(
      {program, "--v8-pool-size=2", "--no-memory-protection-keys", "--use-bundled-ca", "--openssl-config=/dev/null"},
      {kEnableStdioInheritance, kNoStdioInitialization, kNoDefaultSignalHandling, kNoAdjustResourceLimits,
       kDisableNodeOptionsEnv, kNoUseLargePages}));
  return **result;
}

void set_report(Guest& guest, std::string text) {
  std::lock_guard lock(guest.mutex);
  if (guest.report.empty()) guest.report = std::move(text);
}

void report_from_script(const v8::FunctionCallbackInfo<v8::Value>& call) {
  set_report(*static_cast<Guest*>(call.Data().As<v8::External>()->Value()),
             *v8::String::Utf8Value(call.GetIsolate(), call[0]));
}

// V8 would abort the process when its heap is full. This callback stops the guest instead, and raises the heap limit so
// that V8 has room to unwind the stack.
size_t stop_for_memory(void* environment, size_t limit, size_t) {
  node::Stop(static_cast<node::Environment*>(environment));
  return 2 * limit;
}

void run_environment(Guest& guest) {
  const auto& process = start_process(guest.arguments.front());
  std::vector<std::string> errors = process.errors();
  std::unique_ptr<node::CommonEnvironmentSetup> setup;
  if (!process.early_return()) {
    setup =
        node::CommonEnvironmentSetup::Create(process.platform(), &errors, guest.arguments, std::vector<std::string>(),
                                             node::EnvironmentFlags::kNoCreateInspector);
  }
  if (!setup) return set_report(guest, errors.empty() ? "Node did not start" : errors.front());

  v8::Isolate* isolate = setup->isolate();
  v8::Locker locker(isolate);
  v8::Isolate::Scope isolate_scope(isolate);
  v8::HandleScope handles(isolate);
  v8::Local<v8::Context> context = setup->context();
  v8::Context::Scope context_scope(context);
  node::Environment* environment = setup->env();
  node::SetProcessExitHandler(environment, [](node::Environment* exiting, int) { node::Stop(exiting); });
  isolate->AddNearHeapLimitCallback(stop_for_memory, environment);
  auto report = v8::Function::New(context, report_from_script, v8::External::New(isolate, &guest)).ToLocalChecked();
  context->Global()->Set(context, v8::String::NewFromUtf8Literal(isolate, "reportToHost"), report).Check();

  std::unique_lock lock(guest.mutex);
  if (guest.stopping) return;
  guest.environment = environment;
  lock.unlock();
  node::LoadEnvironment(environment, "require('node:module').createRequire(process.argv[1])(process.argv[1])");
  node::SpinEventLoop(environment);
  lock.lock();
  guest.environment = nullptr;
}

void run(Guest* guest) {
  // Block every signal except faults such as SIGSEGV. Threads that Node.js or the engine starts inherit this mask.
  sigset_t blocked;
  sigfillset(&blocked);
  for (int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, nullptr);
  pthread_setname_np(pthread_self(), "farbuf");

  run_environment(*guest);
  // The engine has stopped by now. Closing the socket tells the host program that no copy uses its memory any more.
  ::shutdown(guest->socket, SHUT_RDWR);
  ::close(guest->socket);
  std::lock_guard lock(guest->mutex);
  guest->arguments = {};
  guest->ended = true;
  guest->changed.notify_all();
}

}  // namespace

// Replaces __cxa_atexit, so that the static destructors of Node.js never run. They would be unsafe: when the host
// program exits, Node.js's threads are still running, and in a forked child those threads do not exist.
int farbuf_at_exit(void (*)(void*), void*, void*) { return 0; }

// Runs the script `arguments[1]`, and takes over `socket`. Leaves `*started` null if no thread can be started.
FARBUF_EXPORT void farbuf_start(int count, const char** arguments, int socket, void** started) {
  auto guest = std::unique_ptr<Guest>(new Guest{{arguments, arguments + count}, socket});
  try {
    std::thread(run, guest.get()).detach();
    *started = guest.release();
  } catch (const std::system_error&) {
    ::close(socket);
  }
}

FARBUF_EXPORT void farbuf_stop(void* started) {
  auto& guest = *static_cast<Guest*>(started);
  std::lock_guard lock(guest.mutex);
  guest.stopping = true;
  if (guest.environment) node::Stop(guest.environment);
}

// Waits for the guest to end, and returns the error that it reported, or an empty string. Returns null on timeout.
FARBUF_EXPORT const char* farbuf_wait(void* started, int milliseconds) {
  auto& guest = *static_cast<Guest*>(started);
  std::unique_lock lock(guest.mutex);
  bool ended = guest.changed.wait_for(lock, std::chrono::milliseconds(milliseconds), [&] { return guest.ended; });
  return ended ? guest.report.c_str() : nullptr;
}
