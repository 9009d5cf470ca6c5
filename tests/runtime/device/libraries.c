/* What the runtime asks of libdrm and libelf. */
#include "device.h"

#include <amdgpu.h>
#include <gelf.h>
#include <xf86drm.h>

enum { MACH_GFX1250 = 0x49, MACH_MASK = 0xFF };

int drmOpenRender(int) { return -1; }

int amdgpu_device_initialize(int, uint32_t *, uint32_t *, amdgpu_device_handle *device) {
    static char anything;
    *device = (amdgpu_device_handle)&anything;
    return 0;
}

int amdgpu_device_deinitialize(amdgpu_device_handle) { return 0; }

int amdgpu_device_get_fd(amdgpu_device_handle) { return open_device(); }

const char *amdgpu_get_marketing_name(amdgpu_device_handle) { return "Pretend device"; }

int amdgpu_query_gpu_info(amdgpu_device_handle, struct amdgpu_gpu_info *info) {
    *info = (struct amdgpu_gpu_info){.gpu_counter_freq = 100000};
    return 0;
}

/* The loader does not know gfx1250's number, so it is shown that of the target which was renamed, and an ABI
 * version that it knows. The object's own bytes, which are what the hook reads, stay as they are. */
GElf_Ehdr *gelf_getehdr(Elf *elf, GElf_Ehdr *header) {
    /* RTLD_NEXT would miss a libelf that came with a runtime opened by dlopen. */
    void *libelf = dlopen("libelf.so.1", RTLD_LAZY | RTLD_NOLOAD);
    header = ((typeof(gelf_getehdr) *)dlsym(libelf, "gelf_getehdr"))(elf, header);
    dlclose(libelf);
    if (header && header->e_machine == EM_AMDGPU && (header->e_flags & MACH_MASK) == MACH_GFX1250) {
        header->e_flags = BORROWED_MACH;
        if (header->e_ident[EI_ABIVERSION] > NEWEST_ABI_VERSION) header->e_ident[EI_ABIVERSION] = NEWEST_ABI_VERSION;
    }
    return header;
}
