/* A pretend GPU, on which the real ROCm runtime can start and load code.
 *
 * This library is preloaded, and answers the calls that the runtime would make to the kernel driver. All that it
 * has is memory of the process and the topology in $PRETEND_TOPOLOGY, so it does nothing to a program that does not
 * open the driver. Device memory is ordinary memory, which a test can read. support/device.py builds it.
 */
#pragma once

#include <dlfcn.h>
#include <hsa/hsa.h>
#include <linux/kfd_ioctl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The function that this library hides. */
#define REAL(function) ((typeof(function) *)dlsym(RTLD_NEXT, #function))

/* Runs a program's kernel on the given GPU, counted from 0, and returns when it has ended. Define it in a source
 * that is built into the library; otherwise a dispatch ends the process. Each queue calls from its own thread. */
__attribute__((weak)) void serve_dispatch(const hsa_kernel_dispatch_packet_t *packet, unsigned gpu);

/* driver.c */
int open_device(void);
unsigned gpu_of(uint32_t gpu_id);
_Noreturn void device_fails(const char *reason);

/* memory.c */
typedef struct {
    uint64_t address, size;
} Allocation;

void allocate_memory(struct kfd_ioctl_alloc_memory_of_gpu_args *request);
void free_memory(uint64_t handle);
/* Gives the number of live allocations, and a copy of them for the caller to free. */
size_t list_allocations(Allocation **copy);

/* events.c */
void create_event(struct kfd_ioctl_create_event_args *request);
void destroy_event(uint32_t id);
void set_event(uint32_t id, bool is_raised);
void wait_for_events(struct kfd_ioctl_wait_events_args *request);

/* queues.c */
void create_queue(struct kfd_ioctl_create_queue_args *request);
void destroy_queue(uint32_t id);

/* blits.c: does the work of one of the runtime's own kernels, or gives false if the kernel is a program's. */
bool serve_blit(const hsa_kernel_dispatch_packet_t *packet);
