/* AQL queues. Each has a thread that polls its ring, so doorbells mean nothing. */
#include "device.h"

#include <hsa/amd_hsa_signal.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum { MOST_QUEUES = 64, POLL_MICROSECONDS = 20 };

typedef union {
    _Atomic uint16_t header;
    hsa_kernel_dispatch_packet_t dispatch;
    hsa_barrier_and_packet_t barrier;
} Packet;

typedef struct {
    _Atomic bool exists, is_stopping;
    pthread_t thread;
    unsigned gpu;
    Packet *ring;
    size_t slots;
    _Atomic uint64_t *read_index;
} Queue;

static Queue queues[MOST_QUEUES];

static bool may_pass(const hsa_barrier_and_packet_t *barrier, bool needs_all) {
    unsigned done = 0, pending = 0;
    for (size_t index = 0; index < sizeof barrier->dep_signal / sizeof(hsa_signal_t); index++) {
        amd_signal_t *signal = (amd_signal_t *)barrier->dep_signal[index].handle;
        if (!signal) continue;
        if (__atomic_load_n(&signal->value, __ATOMIC_ACQUIRE)) pending++;
        else done++;
    }
    return !pending || (done && !needs_all);
}

/* Gives false if the packet is not ready. */
static bool act_on(const Packet *packet, unsigned gpu) {
    switch (packet->header % (1 << HSA_PACKET_HEADER_WIDTH_TYPE)) {
    case HSA_PACKET_TYPE_INVALID: return false;
    case HSA_PACKET_TYPE_VENDOR_SPECIFIC: return true; /* it flushes caches, and there are none */
    case HSA_PACKET_TYPE_BARRIER_AND: return may_pass(&packet->barrier, true);
    case HSA_PACKET_TYPE_BARRIER_OR: return may_pass(&packet->barrier, false);
    case HSA_PACKET_TYPE_KERNEL_DISPATCH:
        if (serve_blit(&packet->dispatch)) return true;
        if (!serve_dispatch) device_fails("nothing serves the program's kernels");
        serve_dispatch(&packet->dispatch, gpu);
        return true;
    default: device_fails("a packet is of an unknown type");
    }
}

static void complete(amd_signal_t *signal) {
    /* Read first, since the signal may be destroyed as soon as its value falls. */
    bool has_event = signal->event_mailbox_ptr;
    uint32_t event = signal->event_id;
    __atomic_fetch_sub(&signal->value, 1, __ATOMIC_RELEASE);
    if (has_event) set_event(event, true);
}

static void *serve(void *argument) {
    Queue *queue = argument;
    while (!queue->is_stopping) {
        Packet *packet = &queue->ring[*queue->read_index % queue->slots];
        if (!act_on(packet, queue->gpu)) {
            usleep(POLL_MICROSECONDS);
            continue;
        }
        hsa_signal_t signal = packet->dispatch.completion_signal; /* in the same place in every packet */
        packet->header = HSA_PACKET_TYPE_INVALID;
        ++*queue->read_index;
        if (signal.handle) complete((amd_signal_t *)signal.handle);
    }
    return NULL;
}

void create_queue(struct kfd_ioctl_create_queue_args *request) {
    if (request->queue_type != KFD_IOC_QUEUE_TYPE_COMPUTE_AQL) device_fails("only AQL queues are served");
    uint32_t id = 0;
    while (atomic_exchange(&queues[id].exists, true))
        if (++id == MOST_QUEUES) device_fails("too many queues");
    Queue *queue = &queues[id];
    queue->is_stopping = false;
    queue->gpu = gpu_of(request->gpu_id);
    queue->ring = (Packet *)request->ring_base_address;
    queue->slots = request->ring_size / sizeof(Packet);
    queue->read_index = (_Atomic uint64_t *)request->read_pointer_address;
    if (pthread_create(&queue->thread, NULL, serve, queue)) device_fails("cannot start a queue's thread");
    request->queue_id = id;
    request->doorbell_offset = id * sizeof(uint64_t);
}

void destroy_queue(uint32_t id) {
    queues[id].is_stopping = true;
    pthread_join(queues[id].thread, NULL);
    queues[id].exists = false;
}
