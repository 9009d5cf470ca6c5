/* The kernels with which the runtime fills and copies memory, such as an executable's image when it is frozen.
 * They have no names, so each is told by where its arguments repeat the size of the grid. */
#include "device.h"

#include <string.h>

typedef struct {
    uint32_t *start, *middle, *end;
    uint32_t value, work_items;
} Fill;

/* A copy works in phases, of which each starts where the one before it ends. */
typedef struct {
    char *source, *target;
} Place;

typedef struct {
    Place start, middle, end;
    uint32_t work_items;
} MisalignedCopy;

typedef struct {
    Place start, middle[3], end;
    uint32_t work_items;
} AlignedCopy;

/* The runtime gives each a page, with a header that holds no sizes and is followed by the code. */
static bool is_blit(uint64_t kernel_object) {
    static const uint64_t header[] = {0, 0, 256};
    return kernel_object % 4096 == 0 && !memcmp((void *)kernel_object, header, sizeof header);
}

static void copy(Place start, Place end) { memmove(start.target, start.source, end.source - start.source); }

bool serve_blit(const hsa_kernel_dispatch_packet_t *packet) {
    if (!is_blit(packet->kernel_object)) return false;
    const Fill *fill = packet->kernarg_address;
    const MisalignedCopy *misaligned = packet->kernarg_address;
    const AlignedCopy *aligned = packet->kernarg_address;
    if (fill->work_items == packet->grid_size_x)
        for (uint32_t *word = fill->start; word < fill->end; word++) *word = fill->value;
    else if ((misaligned->start.source - misaligned->start.target) % 4 && misaligned->work_items == packet->grid_size_x)
        copy(misaligned->start, misaligned->end);
    else if (aligned->work_items == packet->grid_size_x)
        copy(aligned->start, aligned->end);
    else
        device_fails("one of the runtime's kernels is neither a fill nor a copy");
    return true;
}
