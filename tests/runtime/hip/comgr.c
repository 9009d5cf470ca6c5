/* HIP's copy opens this library in place of COMGR, which does not know gfx1250. Three functions translate the
 * target's name, and HIP finds all the others in the real library, on which this one depends. */
#include "device.h"

#include <stdio.h>
#include <string.h>

#define OURS "gfx1250"
#define BORROWED "gfx1201"

enum { LONGEST_NAME = 256 };

static char *renamed(char *name, const char *from, const char *to) {
    char *target = strstr(name, from);
    if (target) memcpy(target, to, strlen(to));
    return name;
}

static const char *borrowed(const char *name, char copy[LONGEST_NAME]) {
    snprintf(copy, LONGEST_NAME, "%s", name);
    return renamed(copy, OURS, BORROWED);
}

/* So HIP builds its own kernels, which fill and copy memory, for the borrowed target. */
int amd_comgr_action_info_set_isa_name(uint64_t action, const char *name) {
    char copy[LONGEST_NAME];
    return REAL(amd_comgr_action_info_set_isa_name)(action, borrowed(name, copy));
}

int amd_comgr_get_isa_metadata(const char *name, void *metadata) {
    char copy[LONGEST_NAME];
    return REAL(amd_comgr_get_isa_metadata)(borrowed(name, copy), metadata);
}

/* Every object here is for the one device. Without a buffer, the caller is asking for the size. */
int amd_comgr_get_data_isa_name(uint64_t, size_t *size, char *name) {
    static const char answer[] = "amdgcn-amd-amdhsa--" OURS;
    if (name) snprintf(name, *size, "%s", answer);
    else *size = sizeof answer;
    return 0;
}
