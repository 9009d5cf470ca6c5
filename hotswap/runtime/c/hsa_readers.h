/* What each of the runtime's code object readers holds, since a reader itself is opaque. */
#ifndef HOTSWAP_HSA_READERS_H
#define HOTSWAP_HSA_READERS_H

#include "internal.h"

#include "hsa_table.h"

typedef struct Source {
    struct Source *next;
    Handle reader;
    unsigned users;
    char *name;
    void *bytes; /* a copy; null unless it is a gfx1250 code object */
    size_t size;
} Source;

#define WHOLE_FILE SIZE_MAX

/* Each gives null if the bytes cannot be had. */
Source *source_from_memory(const void *bytes, size_t size);
Source *source_from_file(int file, size_t offset, size_t size);
Source *source_from_image(const void *image); /* as large as its ELF headers say */
void source_release(Source *source);

/* Takes over `source`, which may be null. */
void readers_add(Handle reader, Source *source);
/* The result, if any, outlasts the reader until it is released. */
Source *readers_find(Handle reader);
void readers_remove(Handle reader);
void readers_clear(void);

#endif
