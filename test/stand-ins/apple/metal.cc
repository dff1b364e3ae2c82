// The stand-in for Metal. It compiles no shader source: it looks each kernel up by name in kKernels, and runs that
// function. Each command buffer runs on its own thread, so only events order the command buffers.
#include <sys/mman.h>

#include <condition_variable>
#include <cstring>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "frameworks.h"

namespace apple {
namespace {

struct Size {
  U width, height, depth;
};

using Bound = std::map<U, uint8_t*>;
using Kernel = bool (*)(const Bound&, uint32_t thread);

uint32_t* words(const Bound& bound, U index) {
  if (!bound.contains(index)) die("a kernel's argument was never set");
  return reinterpret_cast<uint32_t*>(bound.at(index));
}

const std::map<std::string, Kernel> kKernels{
    {"farbuf_pattern",
     [](const Bound& bound, uint32_t i) { return words(bound, 0)[i] = i * 2654435761u + *words(bound, 1), true; }},
    {"add", [](const Bound& bound, uint32_t i) { return words(bound, 0)[i] += *words(bound, 1), true; }},
    {"slow_fill",
     [](const Bound& bound, uint32_t) {
       ::usleep(*words(bound, 3) * 1000);
       return std::memset(words(bound, 1), *words(bound, 0), *words(bound, 2)), true;
     }},
    {"gate",
     [](const Bound& bound, uint32_t) {
       while (!std::atomic_ref(*words(bound, 0))) ::usleep(1000);
       return true;
     }},
    {"fault", [](const Bound&, uint32_t) { return false; }},
};

std::mutex gpu_mutex;
std::condition_variable& gpu_changed = *new std::condition_variable;

void change(const std::function<void()>& update) {
  std::lock_guard lock(gpu_mutex);
  update();
  gpu_changed.notify_all();
}

void await(const std::function<bool()>& condition) {
  std::unique_lock lock(gpu_mutex);
  gpu_changed.wait(lock, condition);
}

bool is_mapped(void* address, U length) { return ::msync(address, length, MS_ASYNC) == 0; }

struct Buffer : Object {
  Buffer(uint8_t* pages, U size) : Object("MTLBuffer", known), contents(pages), length(size) {}
  ~Buffer() override {
    if (!is_mapped(contents, length)) die("a buffer's pages were unmapped before it was released");
  }
  uint8_t* at(U offset, U size) const {
    if (offset + size > length) die("a buffer offset is out of range");
    return contents + offset;
  }
  uint8_t* contents;
  U length;
  static inline const Methods known{{"contents", method([](Buffer* self, Selector) { return self->contents; })}};
};

struct Event : Object {
  Event() : Object("MTLSharedEvent", known) {}
  std::atomic<U> value = 0;
  static inline const Methods known{
      {"signaledValue", method([](Event* self, Selector) { return self->value.load(); })},
      {"setSignaledValue:", method([](Event* self, Selector, U to) { change([&] { self->value = to; }); })}};
};

struct Function : Object {
  Function(const char* class_name, std::string called) : Object(class_name, known), kernel(std::move(called)) {}
  static inline const Methods known{
      {"maxTotalThreadsPerThreadgroup", method([](Object*, Selector) { return U{512}; })}};
  std::string kernel;
};

struct Library : Object {
  explicit Library(std::string text) : Object("MTLLibrary", known), source(std::move(text)) {}
  std::string source;
  static inline const Methods known{
      {"newFunctionWithName:", method([](Library* self, Selector, Object* wanted) -> Object* {
         std::string kernel = as<String>(wanted)->text;
         bool declared = self->source.find("kernel void " + kernel + "(") != std::string::npos;
         return declared ? new Function("MTLFunction", kernel) : nullptr;
       })}};
};

std::atomic<U> unfinished = 0, most_unfinished = 0;

struct Commands : Object {
  Commands() : Object("MTLCommandBuffer", known) {}
  ~Commands() override {
    if (thread.joinable()) thread.join();
    for (Object* object : used) release(object);
  }
  template <typename T>
  T* use(Object* object) {
    return as<T>(used.emplace_back(retain(object)));
  }
  void require_open() const {
    if (encoding || status != 0) die("a command buffer was used while encoding or after its commit");
  }
  void run() {
    bool ok = true;
    for (const auto& step : steps) ok = ok && step();
    unfinished--;
    change([&] { status = ok ? 4 : 5; });
  }
  static const Methods known;
  std::vector<std::function<bool()>> steps;
  std::vector<Object*> used;
  std::atomic<U> status = 0;
  bool encoding = false;
  std::thread thread;
};

struct Encoder : Object {
  Encoder(Commands* owner, const Methods& known) : Object("MTLCommandEncoder", known), commands(owner) {
    commands->require_open();
    commands->encoding = true;
  }
  ~Encoder() override {
    if (commands) die("an encoder was released without endEncoding");
  }
  static void end(Encoder* self, Selector) {
    self->commands->encoding = false;
    self->commands = nullptr;
  }
  void bind(U index, uint8_t* at) {
    if (index > 30) die("an argument index is over 30");
    bound[index] = at;
  }
  Commands* commands;
  Kernel kernel = nullptr;
  Bound bound;
};

const Methods kComputeMethods{
    {"endEncoding", reinterpret_cast<void*>(Encoder::end)},
    {"setComputePipelineState:", method([](Encoder* self, Selector, Object* state) {
       self->kernel = kKernels.at(self->commands->use<Function>(state)->kernel);
     })},
    {"setBuffer:offset:atIndex:", method([](Encoder* self, Selector, Object* buffer, U offset, U index) {
       self->bind(index, self->commands->use<Buffer>(buffer)->at(offset, 1));
     })},
    {"setBytes:length:atIndex:", method([](Encoder* self, Selector, const char* bytes, U length, U index) {
       auto* copy = new String(std::string(bytes, length));
       self->commands->used.push_back(copy);
       self->bind(index, reinterpret_cast<uint8_t*>(copy->text.data()));
     })},
    {"setThreadgroupMemoryLength:atIndex:", method([](Encoder*, Selector, U length, U) {
       if (length % 16) die("threadgroup memory is not a multiple of 16 bytes");
     })},
    {"dispatchThreadgroups:threadsPerThreadgroup:", method([](Encoder* self, Selector, Size groups, Size threads) {
       U in_group = threads.width * threads.height * threads.depth;
       U count = groups.width * groups.height * groups.depth * in_group;
       if (!self->kernel || count == 0 || in_group > 512) die("a dispatch has no pipeline or an impossible size");
       self->commands->steps.push_back([kernel = self->kernel, bound = self->bound, count] {
         for (uint32_t i = 0; i < count; i++) {
           if (!kernel(bound, i)) return false;
         }
         return true;
       });
     })},
};

const Methods kBlitMethods{
    {"endEncoding", reinterpret_cast<void*>(Encoder::end)},
    {"copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:",
     method([](Encoder* self, Selector, Object* from, U from_offset, Object* to, U to_offset, U size) {
       if ((size | from_offset | to_offset) % 4) die("a blit's size or offset is not a multiple of 4");
       uint8_t* source = self->commands->use<Buffer>(from)->at(from_offset, size);
       uint8_t* target = self->commands->use<Buffer>(to)->at(to_offset, size);
       self->commands->steps.push_back([=] { return std::memcpy(target, source, size), true; });
     })},
};

const Methods Commands::known{
    {"computeCommandEncoder",
     method([](Commands* self, Selector) { return autorelease(new Encoder(self, kComputeMethods)); })},
    {"blitCommandEncoder",
     method([](Commands* self, Selector) { return autorelease(new Encoder(self, kBlitMethods)); })},
    {"encodeWaitForEvent:value:", method([](Commands* self, Selector, Object* given, U value) {
       self->require_open();
       self->steps.push_back(
           [event = self->use<Event>(given), value] { return await([&] { return event->value >= value; }), true; });
     })},
    {"encodeSignalEvent:value:", method([](Commands* self, Selector, Object* given, U value) {
       self->require_open();
       self->steps.push_back(
           [event = self->use<Event>(given), value] { return change([&] { event->value = value; }), true; });
     })},
    {"commit", method([](Commands* self, Selector) {
       self->require_open();
       self->status = 2;
       unfinished++;
       self->thread = std::thread([self] { self->run(); });
     })},
    {"waitUntilCompleted", method([](Commands* self, Selector) { await([&] { return self->status >= 4; }); })},
    {"status", method([](Commands* self, Selector) { return self->status.load(); })},
    {"error", method([](Commands* self, Selector) {
       return self->status == 5 ? new_error("Caused GPU Address Fault Error") : nullptr;
     })},
};

const Methods kQueueMethods{{"commandBuffer", method([](Object*, Selector) {
                               if (unfinished >= most_unfinished)
                                 trace("broken a full command queue blocked its caller");
                               return autorelease(new Commands);
                             })}};

U largest_buffer() { return setting("FAKE_METAL_LARGEST_BUFFER", 1 << 30); }

const Methods kDeviceMethods{
    {"name", method([](Object*, Selector) { return autorelease(new String("Stand-in GPU")); })},
    {"hasUnifiedMemory", method([](Object*, Selector) { return true; })},
    {"registryID", method([](Object*, Selector) { return U{0x100000abc}; })},
    {"recommendedMaxWorkingSetSize",
     method([](Object*, Selector) { return setting("FAKE_METAL_WORKING_SET", U{2} << 30); })},
    {"maxBufferLength", method([](Object*, Selector) { return largest_buffer(); })},
    {"newCommandQueueWithMaxCommandBufferCount:", method([](Object*, Selector, U most) {
       most_unfinished = most;
       return new Object("MTLCommandQueue", kQueueMethods);
     })},
    {"newSharedEvent", method([](Object*, Selector) -> Object* { return new Event; })},
    {"newBufferWithBytesNoCopy:length:options:deallocator:",
     method([](Object*, Selector, uint8_t* pages, U length, U options, void* deallocator) -> Object* {
       if (options != 0 || deallocator || length == 0 || length > largest_buffer())
         die("a no-copy buffer has a bad argument");
       return length % ::getpagesize() == 0 && is_mapped(pages, length) ? new Buffer(pages, length) : nullptr;
     })},
    {"newLibraryWithSource:options:error:",
     method([](Object*, Selector, Object* text, Object*, Object** error) -> Object* {
       std::string source = as<String>(text)->text;
       if (source.starts_with("#include <metal_stdlib>")) return new Library(source);
       *error = new_error("program_source:1:1: error: unknown type name");
       return nullptr;
     })},
    {"newComputePipelineStateWithFunction:error:",
     method([](Object*, Selector, Object* function, Object** error) -> Object* {
       std::string kernel = as<Function>(function)->kernel;
       if (kKernels.contains(kernel)) return new Function("MTLComputePipelineState", kernel);
       *error = new_error("Compiler encountered an internal error");
       return nullptr;
     })},
};

}  // namespace

EXPORT Object* MTLCreateSystemDefaultDevice() { return new Object("MTLDevice", kDeviceMethods); }

}  // namespace apple
