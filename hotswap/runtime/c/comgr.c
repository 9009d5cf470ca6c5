/* COMGR's two hotswap entry points, on the data objects of whichever COMGR the process has loaded.
 * The few declarations are repeated here so that the library builds and loads without ROCm.
 * cli/comgr_driver.py reads ISA names and chooses statuses in the same way. */
#include "internal.h"

#include <dlfcn.h>
#include <elf.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TRIPLE "amdgcn-amd-amdhsa--"
#define AS_COMGR "--placement trampoline --policy cautious"
#define KIND_EXECUTABLE 0x8

typedef enum { SUCCESS, ERROR, INVALID_ARGUMENT, OUT_OF_RESOURCES } Status;
enum { ENTRY_TRAMPOLINES = 0x1, STRICT_MODE = 0x2 };

typedef struct {
    uint64_t handle;
} Data;

typedef struct {
    size_t size;
    uint64_t flags;
} Options;

typedef struct {
    Status (*create_data)(int kind, Data *data);
    Status (*release_data)(Data data);
    Status (*get_data_kind)(Data data, int *kind);
    Status (*get_data)(Data data, size_t *size, char *bytes);
    Status (*set_data)(Data data, size_t size, const char *bytes);
} Comgr;

typedef enum { GFX1250, GFX1250_STRICT, GFX1251, NO_PROCESSOR } Processor;

typedef struct {
    Processor processor;
    bool is_b0;
} Isa;

/* A status has no room for a reason, so that goes to standard error. */
static Status fail(Status status, const char *reason) {
    fprintf(stderr, "hotswap: amd_comgr_hotswap_rewrite: %s\n", reason);
    return status;
}

static bool bind_comgr(Comgr *comgr, void *library) {
#define BIND(name) (comgr->name = (__typeof__(comgr->name))dlsym(library, "amd_comgr_" #name))
    return BIND(create_data) && BIND(release_data) && BIND(get_data_kind) && BIND(get_data) && BIND(set_data);
}

typedef struct {
    char *path;
    int count;
} Copies;

static int note_copy(struct dl_phdr_info *library, size_t size, void *found) {
    (void)size;
    Copies *copies = found;
    const char *slash = strrchr(library->dlpi_name, '/'), *name = slash ? slash + 1 : library->dlpi_name;
    if (!strncmp(name, "libamd_comgr", strlen("libamd_comgr")) && !copies->count++)
        copies->path = strdup(library->dlpi_name);
    return 0;
}

/* Runtimes open COMGR with RTLD_LOCAL, which hides it from a search by symbol. The caller closes `*opened`. */
static Status find_comgr(Comgr *comgr, void **opened) {
    Copies copies = {0};
    dl_iterate_phdr(note_copy, &copies);
    if (copies.count == 1 && copies.path) *opened = dlopen(copies.path, RTLD_LAZY | RTLD_NOLOAD);
    free(copies.path);
    if (copies.count > 1) return fail(ERROR, "several COMGR libraries are loaded, and any may own the data");
    return bind_comgr(comgr, *opened ? *opened : RTLD_DEFAULT) ? SUCCESS : fail(ERROR, "COMGR is not loaded");
}

static bool skip(const char **text, const char *prefix) {
    if (strncmp(*text, prefix, strlen(prefix))) return false;
    *text += strlen(prefix);
    return true;
}

/* The triple and the processor must agree. A triple that names one needs none after it. */
static Processor parse_processor(const char **name) {
    Processor implied = skip(name, "amdgpu12.50-")    ? GFX1250
                        : skip(name, "amdgpu12.50s-") ? GFX1250_STRICT
                        : skip(name, "amdgpu12.51-")  ? GFX1251
                                                      : NO_PROCESSOR;
    if (implied == NO_PROCESSOR && !skip(name, "amdgcn-") && !skip(name, "amdgpu-") && !skip(name, "amdgpu12.5-"))
        return NO_PROCESSOR;
    if (!skip(name, "amd-amdhsa--") && !skip(name, "amd-amdhsa-unknown-")) return NO_PROCESSOR;
    Processor named = skip(name, "gfx1250-strict") ? GFX1250_STRICT
                      : skip(name, "gfx1250")      ? GFX1250
                      : skip(name, "gfx1251")      ? GFX1251
                                                   : implied;
    return implied == NO_PROCESSOR || implied == named ? named : NO_PROCESSOR;
}

/* `is_b0` is the stepping that a name without the stepping feature has. */
static bool parse_isa(const char *name, bool is_b0, Isa *isa) {
    enum { XNACK = 1, SRAMECC = 2, STEPPING = 4 };
    isa->processor = parse_processor(&name);
    isa->is_b0 = is_b0 && isa->processor == GFX1250;
    if (isa->processor == NO_PROCESSOR) return false;
    for (int allowed = XNACK | SRAMECC | (isa->processor == GFX1250 ? STEPPING : 0); *name; name++) {
        int feature = skip(&name, ":xnack")                 ? XNACK
                      : skip(&name, ":sramecc")             ? SRAMECC
                      : skip(&name, ":gfx1250-b0-specific") ? STEPPING
                                                            : 0;
        if (!(feature & allowed) || (*name != '+' && *name != '-')) return false;
        allowed &= ~feature;
        if (feature == STEPPING) isa->is_b0 = *name == '+';
    }
    return true;
}

static bool copy_from(const char *bytes, size_t size, uint64_t base, uint64_t offset, void *to, size_t count) {
    if (base > size || offset > size - base || count > size - base - offset) return false;
    memcpy(to, bytes + base + offset, count);
    return true;
}

/* The rewriter also takes containers, which COMGR's callers expect to have rejected. */
static bool is_elf64_with_text(const char *bytes, size_t size) {
    Elf64_Ehdr header;
    Elf64_Shdr names, section;
    char name[sizeof ".text"];
    if (!copy_from(bytes, size, 0, 0, &header, sizeof header) || memcmp(header.e_ident, ELFMAG, SELFMAG) ||
        header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_AMDGPU ||
        !copy_from(bytes, size, header.e_shoff, header.e_shstrndx * sizeof names, &names, sizeof names))
        return false;
    for (size_t number = 0; number < header.e_shnum; number++)
        if (copy_from(bytes, size, header.e_shoff, number * sizeof section, &section, sizeof section) &&
            copy_from(bytes, size, names.sh_offset, section.sh_name, name, sizeof name) &&
            !memcmp(name, ".text", sizeof name))
            return true;
    return false;
}

static Status deliver(const Comgr *comgr, const char *bytes, size_t size, Data *output) {
    Data data;
    Status status = comgr->create_data(KIND_EXECUTABLE, &data);
    if (status != SUCCESS) return fail(status, "COMGR cannot create the output");
    if ((status = comgr->set_data(data, size, bytes)) != SUCCESS) {
        comgr->release_data(data);
        return fail(status, "COMGR cannot store the output");
    }
    *output = data;
    return SUCCESS;
}

static bool retargets(Isa source, Isa target) {
    return source.processor == GFX1250 && target.processor == GFX1250_STRICT;
}

static Status rewrite_bytes(const Comgr *comgr, const char *bytes, size_t size, Isa source, Isa target,
                            uint64_t flags, Data *output) {
    bool for_a0 = retargets(source, target) || (source.is_b0 && !target.is_b0);
    bool strict_b0 = (flags & STRICT_MODE) && target.is_b0;
    bool entry = flags & ENTRY_TRAMPOLINES;
    if (!for_a0 && !strict_b0 && !entry) return deliver(comgr, bytes, size, output);
    if (source.processor != GFX1250) return fail(ERROR, "entry trampolines are supported only for gfx1250");
    if (!is_elf64_with_text(bytes, size))
        return fail(INVALID_ARGUMENT, "the input is not an AMDGPU ELF64 file with a .text section");
    if (strict_b0) return fail(ERROR, "the tensor mask workaround for a B0 target is not supported");
    if (!for_a0) return fail(ERROR, "entry trampolines are supported only in a rewrite from B0 to A0");

    char options[128];
    snprintf(options, sizeof options, AS_COMGR "%s%s", entry ? " --enable entry-prologue" : "",
             retargets(source, target) ? " --target gfx1250-strict" : "");
    Answer answer = rewrite_with_options(bytes, size, options);
    Status status;
    if (answer.status == HOTSWAP_DONE) {
        if (answer.message) fprintf(stderr, "hotswap: warning: %s\n", answer.message);
        status = deliver(comgr, answer.output, answer.output_size, output);
    } else {
        status = fail(answer.status == HOTSWAP_OUT_OF_RESOURCES ? OUT_OF_RESOURCES : ERROR,
                      answer.message ? answer.message : "out of memory");
    }
    answer_free(&answer);
    return status;
}

static Status rewrite_data(const Comgr *comgr, Data input, Isa source, Isa target, uint64_t flags, Data *output) {
    int kind;
    size_t size;
    if (!input.handle || comgr->get_data_kind(input, &kind) != SUCCESS || kind != KIND_EXECUTABLE)
        return fail(INVALID_ARGUMENT, "the input is not of the kind AMD_COMGR_DATA_KIND_EXECUTABLE");
    if (comgr->get_data(input, &size, NULL) != SUCCESS || !size) return fail(INVALID_ARGUMENT, "the input is empty");
    char *bytes = malloc(size);
    if (!bytes) return fail(OUT_OF_RESOURCES, "out of memory");
    Status status = comgr->get_data(input, &size, bytes) == SUCCESS
                        ? rewrite_bytes(comgr, bytes, size, source, target, flags, output)
                        : fail(ERROR, "COMGR cannot read the input");
    free(bytes);
    return status;
}

static Status rewrite(Data input, const char *source_name, const char *target_name, uint64_t flags, Data *output) {
    Isa source, target;
    if (!source_name || !target_name || !output) return fail(INVALID_ARGUMENT, "an argument is null");
    if (!parse_isa(source_name, true, &source) || !parse_isa(target_name, false, &target))
        return fail(INVALID_ARGUMENT, "an ISA name is not a triple such as " TRIPLE " with gfx1250, "
                                      "gfx1250-strict or gfx1251, and known features, each once");
    if (source.processor != target.processor && !retargets(source, target))
        return fail(INVALID_ARGUMENT, "the two processors differ");
    Comgr comgr;
    void *opened = NULL;
    Status status = find_comgr(&comgr, &opened);
    if (status == SUCCESS) status = rewrite_data(&comgr, input, source, target, flags, output);
    if (opened) dlclose(opened);
    return status;
}

EXPORTED Status amd_comgr_hotswap_rewrite(Data input, const char *source, const char *target, Data *output) {
    return rewrite(input, source, target, 0, output);
}

EXPORTED Status amd_comgr_hotswap_rewrite_with_options(Data input, const char *source, const char *target,
                                                       const Options *options, Data *output) {
    if (!options || options->size < sizeof *options || options->flags & ~(uint64_t)(ENTRY_TRAMPOLINES | STRICT_MODE))
        return fail(INVALID_ARGUMENT, "the options are null, or have a bad size or an unknown flag");
    return rewrite(input, source, target, options->flags, output);
}
