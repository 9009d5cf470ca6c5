/* The driver's files, and the requests that are made of them. */
#include "device.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define TOPOLOGY "/sys/devices/virtual/kfd/kfd/topology"
#define GIB (1ull << 30)
#define NANOSECONDS 1000000000ull

void device_fails(const char *reason) {
    fprintf(stderr, "pretend device: %s\n", reason);
    abort();
}

static bool starts_with(const char *text, const char *start) { return !strncmp(text, start, strlen(start)); }

/* The topology, in which node 0 is the CPU, and each later node is a GPU whose id is the node's number. */

unsigned gpu_of(uint32_t gpu_id) { return gpu_id - 1; }

static const char *redirected(const char *path, char buffer[PATH_MAX]) {
    if (!starts_with(path, TOPOLOGY)) return path;
    const char *topology = getenv("PRETEND_TOPOLOGY");
    if (!topology) device_fails("PRETEND_TOPOLOGY is not set");
    snprintf(buffer, PATH_MAX, "%s%s", topology, path + strlen(TOPOLOGY));
    return buffer;
}

FILE *fopen(const char *path, const char *mode) {
    char buffer[PATH_MAX];
    return REAL(fopen)(redirected(path, buffer), mode);
}

DIR *opendir(const char *path) {
    char buffer[PATH_MAX];
    return REAL(opendir)(redirected(path, buffer));
}

static bool has_node(unsigned node) {
    char path[PATH_MAX], buffer[PATH_MAX];
    snprintf(path, sizeof path, TOPOLOGY "/nodes/%u", node);
    return !access(redirected(path, buffer), F_OK);
}

/* The device files. One empty file in memory stands for them all. */

static int device_file = -1;
static struct stat device_status;

static void create_device_file(void) {
    int file = memfd_create("pretend-device", MFD_CLOEXEC);
    if (fstat(file, &device_status)) device_fails("cannot make a file in memory");
    device_file = file;
}

int open_device(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_device_file);
    return fcntl(device_file, F_DUPFD_CLOEXEC, 0);
}

static bool is_device(int file) {
    struct stat status;
    return file >= 0 && device_file >= 0 && !fstat(file, &status) && status.st_dev == device_status.st_dev &&
           status.st_ino == device_status.st_ino;
}

int open(const char *path, int flags, ...) {
    if (!strcmp(path, "/dev/kfd") || starts_with(path, "/dev/dri/")) return open_device();
    if (starts_with(path, "/dev/accel/")) { /* ROCr 6 also looks for NPUs, and the machine may have one */
        errno = ENOENT;
        return -1;
    }
    /* The loader asks whether an address can be read by writing a byte from it here. Any file will do. */
    if (!strcmp(path, "/dev/random") && flags == O_WRONLY) return memfd_create("probe", MFD_CLOEXEC);
    va_list rest;
    va_start(rest, flags);
    mode_t mode = __OPEN_NEEDS_MODE(flags) ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return openat(AT_FDCWD, path, flags, mode);
}

/* Even memory that a real device would keep from the host can be read and written. */
void *mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
    if (is_device(file)) {
        protection = PROT_READ | PROT_WRITE;
        flags = (flags & MAP_FIXED) | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        file = -1;
        offset = 0;
    }
    /* Not through dlsym, which may itself need memory. */
    return (void *)syscall(SYS_mmap, address, size, (long)protection, (long)flags, (long)file, offset);
}

/* libhsakmt 5 would leave these two in /dev/shm, and can do without them. */

sem_t *sem_open(const char *, int, ...) {
    errno = EACCES;
    return SEM_FAILED;
}

int shm_open(const char *, int, mode_t) {
    errno = EACCES;
    return -1;
}

/* Requests */

static void get_apertures(struct kfd_ioctl_get_process_apertures_new_args *request) {
    struct kfd_process_device_apertures *apertures = (void *)request->kfd_process_device_apertures_ptr;
    unsigned count = 0;
    for (; count < request->num_of_nodes && has_node(count + 1); count++)
        apertures[count] = (struct kfd_process_device_apertures){
            .gpu_id = count + 1,
            .gpuvm_base = 0x10000,
            .gpuvm_limit = (1ull << 47) - 1,
            .lds_base = 1ull << 48,
            .lds_limit = (1ull << 48) + 4 * GIB - 1,
            .scratch_base = 2ull << 48,
            .scratch_limit = (2ull << 48) + 4 * GIB - 1,
        };
    request->num_of_nodes = count;
}

static void get_clocks(struct kfd_ioctl_get_clock_counters_args *request) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    request->system_clock_freq = NANOSECONDS;
    request->system_clock_counter = now.tv_sec * NANOSECONDS + now.tv_nsec;
    request->gpu_clock_counter = request->cpu_clock_counter = request->system_clock_counter;
}

typedef union {
    struct kfd_ioctl_get_version_args version;
    struct kfd_ioctl_get_process_apertures_new_args apertures;
    struct kfd_ioctl_get_clock_counters_args clocks;
    struct kfd_ioctl_set_xnack_mode_args xnack;
    struct kfd_ioctl_get_available_memory_args memory;
    struct kfd_ioctl_alloc_memory_of_gpu_args allocation;
    struct kfd_ioctl_free_memory_of_gpu_args freed;
    struct kfd_ioctl_map_memory_to_gpu_args mapping;
    struct kfd_ioctl_create_event_args new_event;
    struct kfd_ioctl_set_event_args event;
    struct kfd_ioctl_wait_events_args wait;
    struct kfd_ioctl_create_queue_args new_queue;
    struct kfd_ioctl_destroy_queue_args queue;
} Request;

/* Any other request succeeds. Only the number counts, since a request's size differs between versions. */
static void answer(unsigned long code, Request *request) {
#define CASE(name) case _IOC_NR(AMDKFD_IOC_##name)
    switch (_IOC_NR(code)) {
    CASE(GET_VERSION): request->version = (struct kfd_ioctl_get_version_args){1, 11}; break;
    CASE(GET_PROCESS_APERTURES_NEW): get_apertures(&request->apertures); break;
    CASE(GET_CLOCK_COUNTERS): get_clocks(&request->clocks); break;
    CASE(SET_XNACK_MODE): request->xnack.xnack_enabled = false; break;
    CASE(AVAILABLE_MEMORY): request->memory.available = 4 * GIB; break;
    CASE(ALLOC_MEMORY_OF_GPU): allocate_memory(&request->allocation); break;
    CASE(FREE_MEMORY_OF_GPU): free_memory(request->freed.handle); break;
    CASE(MAP_MEMORY_TO_GPU):
    CASE(UNMAP_MEMORY_FROM_GPU): request->mapping.n_success = request->mapping.n_devices; break;
    CASE(CREATE_EVENT): create_event(&request->new_event); break;
    CASE(DESTROY_EVENT): destroy_event(request->event.event_id); break;
    CASE(SET_EVENT): set_event(request->event.event_id, true); break;
    CASE(RESET_EVENT): set_event(request->event.event_id, false); break;
    CASE(WAIT_EVENTS): wait_for_events(&request->wait); break;
    CASE(CREATE_QUEUE): create_queue(&request->new_queue); break;
    CASE(DESTROY_QUEUE): destroy_queue(request->queue.queue_id); break;
    }
}

int ioctl(int file, unsigned long code, ...) {
    va_list rest;
    va_start(rest, code);
    void *request = va_arg(rest, void *);
    va_end(rest);
    if (!is_device(file)) return REAL(ioctl)(file, code, request);
    if (_IOC_TYPE(code) == AMDKFD_IOCTL_BASE) answer(code, request);
    return 0;
}
