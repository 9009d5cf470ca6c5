/* Events, on which the runtime's threads sleep until a signal changes. */
#include "device.h"

#include <pthread.h>
#include <time.h>

typedef struct {
    bool exists, is_raised, resets_itself;
} Event;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static Event events[4 * KFD_SIGNAL_EVENT_LIMIT];

void create_event(struct kfd_ioctl_create_event_args *request) {
    pthread_mutex_lock(&lock);
    uint32_t id = 1;
    while (events[id].exists)
        if (++id == sizeof events / sizeof *events) device_fails("too many events");
    events[id] = (Event){.exists = true, .resets_itself = request->auto_reset};
    pthread_mutex_unlock(&lock);
    request->event_id = request->event_trigger_data = id;
    request->event_slot_index = id % KFD_SIGNAL_EVENT_LIMIT; /* the mailbox, which nothing here writes to */
    request->event_page_offset = 4096;                       /* any but 0 */
}

void destroy_event(uint32_t id) {
    pthread_mutex_lock(&lock);
    events[id].exists = false;
    pthread_mutex_unlock(&lock);
}

void set_event(uint32_t id, bool is_raised) {
    pthread_mutex_lock(&lock);
    events[id].is_raised = is_raised;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

static Event *awaited(const struct kfd_ioctl_wait_events_args *request, uint32_t index) {
    return &events[((const struct kfd_event_data *)request->events_ptr)[index].event_id];
}

static bool is_over(const struct kfd_ioctl_wait_events_args *request) {
    uint32_t raised = 0;
    for (uint32_t index = 0; index < request->num_events; index++) raised += awaited(request, index)->is_raised;
    return request->wait_for_all ? raised == request->num_events : raised > 0;
}

static struct timespec after(uint32_t milliseconds) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    uint64_t nanoseconds = now.tv_nsec + milliseconds * 1000000ull;
    return (struct timespec){now.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
}

void wait_for_events(struct kfd_ioctl_wait_events_args *request) {
    struct timespec deadline = after(request->timeout); /* "for ever" comes to 49 days */
    pthread_mutex_lock(&lock);
    while (!is_over(request))
        if (pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &deadline)) break;
    bool is_complete = is_over(request);
    for (uint32_t index = 0; is_complete && index < request->num_events; index++)
        if (awaited(request, index)->resets_itself) awaited(request, index)->is_raised = false;
    pthread_mutex_unlock(&lock);
    request->wait_result = is_complete ? KFD_IOC_WAIT_RESULT_COMPLETE : KFD_IOC_WAIT_RESULT_TIMEOUT;
}
