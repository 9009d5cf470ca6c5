/* The record of what the device may reach. The runtime maps the memory itself. */
#include "device.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

/* Its address is its handle. */
typedef struct Record {
    struct Record *next, *previous; /* as insque wants them */
    Allocation allocation;
} Record;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Record head;
static size_t count;

void allocate_memory(struct kfd_ioctl_alloc_memory_of_gpu_args *request) {
    Record *record = malloc(sizeof *record);
    /* For memory that the host already has, the offset is the host's address. */
    bool is_hosts = request->flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR;
    record->allocation = (Allocation){is_hosts ? request->mmap_offset : request->va_addr, request->size};
    request->handle = (uintptr_t)record;
    pthread_mutex_lock(&lock);
    insque(record, &head);
    count++;
    pthread_mutex_unlock(&lock);
}

void free_memory(uint64_t handle) {
    pthread_mutex_lock(&lock);
    remque((Record *)handle);
    count--;
    pthread_mutex_unlock(&lock);
    free((Record *)handle);
}

size_t list_allocations(Allocation **copy) {
    size_t listed = 0;
    pthread_mutex_lock(&lock);
    *copy = calloc(count, sizeof **copy);
    for (Record *record = head.next; record; record = record->next) (*copy)[listed++] = record->allocation;
    pthread_mutex_unlock(&lock);
    return listed;
}
