// Usage: vulkan_owner COMMAND...
// Fills 4 MiB of Vulkan device memory with 0x5a. Runs COMMAND with the memory's descriptor and size as extra arguments.
#include <sys/wait.h>
#include <unistd.h>
#include <vulkan/vulkan.h>

#include <cstdio>
#include <string>
#include <vector>

#define MUST(call) \
  if (VkResult result = (call); result < 0) return std::printf("FAIL %s: %d\n", #call, result), 1

int main(int count, char** arguments) {
  constexpr auto kOpaque = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT;
  VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_1};
  VkInstanceCreateInfo instance_wish{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
  VkInstance instance;
  VkResult created = vkCreateInstance(&instance_wish, nullptr, &instance);
  if (created == VK_ERROR_INCOMPATIBLE_DRIVER) return std::puts("skipped: no Vulkan driver loads here"), 77;
  MUST(created);
  uint32_t one = 1;
  VkPhysicalDevice gpu;
  MUST(vkEnumeratePhysicalDevices(instance, &one, &gpu));

  const float priority = 1;
  const char* extension = VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME;
  VkDeviceQueueCreateInfo queue_wish{VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, 0, 1, &priority};
  VkDeviceCreateInfo device_wish{
      VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, nullptr, 0, 1, &queue_wish, 0, nullptr, 1, &extension};
  VkDevice device;
  MUST(vkCreateDevice(gpu, &device_wish, nullptr, &device));

  VkExternalMemoryBufferCreateInfo external{VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO, nullptr, kOpaque};
  VkBufferCreateInfo buffer_wish{VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, &external, 0, 4 << 20,
                                 VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  VkBuffer buffer;
  MUST(vkCreateBuffer(device, &buffer_wish, nullptr, &buffer));
  VkMemoryRequirements needs;
  VkPhysicalDeviceMemoryProperties kinds;
  vkGetBufferMemoryRequirements(device, buffer, &needs);
  vkGetPhysicalDeviceMemoryProperties(gpu, &kinds);
  uint32_t kind = 0;
  while (kind < kinds.memoryTypeCount &&
         !(needs.memoryTypeBits >> kind & 1 &&
           kinds.memoryTypes[kind].propertyFlags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)) {
    kind++;
  }
  VkExportMemoryAllocateInfo exportable{VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO, nullptr, kOpaque};
  VkMemoryAllocateInfo memory_wish{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &exportable, needs.size, kind};
  VkDeviceMemory memory;
  MUST(vkAllocateMemory(device, &memory_wish, nullptr, &memory));
  MUST(vkBindBufferMemory(device, buffer, memory, 0));

  VkCommandPoolCreateInfo pool_wish{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO};
  VkCommandBufferAllocateInfo commands_wish{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                            .commandBufferCount = 1};
  VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  VkCommandBuffer commands;
  MUST(vkCreateCommandPool(device, &pool_wish, nullptr, &commands_wish.commandPool));
  MUST(vkAllocateCommandBuffers(device, &commands_wish, &commands));
  MUST(vkBeginCommandBuffer(commands, &begin));
  vkCmdFillBuffer(commands, buffer, 0, VK_WHOLE_SIZE, 0x5a5a5a5a);
  MUST(vkEndCommandBuffer(commands));
  VkQueue queue;
  VkSubmitInfo work{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
  vkGetDeviceQueue(device, 0, 0, &queue);
  MUST(vkQueueSubmit(queue, 1, &work, VK_NULL_HANDLE));
  MUST(vkQueueWaitIdle(queue));

  int fd, status = -1;
  VkMemoryGetFdInfoKHR fd_wish{VK_STRUCTURE_TYPE_MEMORY_GET_FD_INFO_KHR, nullptr, memory, kOpaque};
  MUST(reinterpret_cast<PFN_vkGetMemoryFdKHR>(vkGetDeviceProcAddr(device, "vkGetMemoryFdKHR"))(device, &fd_wish, &fd));
  std::string number = std::to_string(::dup(fd)), size = std::to_string(needs.size);
  std::vector<char*> command(arguments + 1, arguments + count);
  command.insert(command.end(), {number.data(), size.data(), nullptr});
  if (::vfork() == 0) ::_exit(::execvp(command[0], command.data()));
  ::wait(&status);
  return status != 0;
}
