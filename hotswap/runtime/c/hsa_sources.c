/* The objects that a program offers, and where they came from.
 * A program's memory must outlast its reader, so it is read in place, at the time of the load, as the runtime does. */
#include "hsa_tool.h"

#include <elf.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MACHINE_AMDGPU = 224, MACH_MASK = 0xFF, MACH_GFX1250 = 0x49 };

static bool is_gfx1250(const void *bytes, size_t size) {
    Elf64_Ehdr header;
    if (size < sizeof header || memcmp(bytes, ELFMAG, SELFMAG)) return false;
    memcpy(&header, bytes, sizeof header);
    return header.e_ident[EI_CLASS] == ELFCLASS64 && header.e_machine == MACHINE_AMDGPU &&
           (header.e_flags & MACH_MASK) == MACH_GFX1250;
}

bool source_is_gfx1250(Source *source) {
    pthread_rwlock_rdlock(&source->lock);
    bool is_so = is_gfx1250(source->bytes, source->size);
    pthread_rwlock_unlock(&source->lock);
    return is_so;
}

/* It has room for a copy of `size` bytes. */
static Source *new_source(size_t position, size_t size) {
    Source *source = malloc(sizeof *source);
    void *bytes = size ? malloc(size) : NULL;
    if (source && (bytes || !size)) {
        *source = (Source){.users = 1, .position = position, .bytes = bytes, .size = size, .copy = bytes};
        pthread_rwlock_init(&source->lock, NULL);
        return source;
    }
    free(source), free(bytes);
    return NULL;
}

Source *source_from_memory(const void *bytes, size_t size) {
    Source *source = new_source((uintptr_t)bytes, 0);
    if (source) source->bytes = bytes, source->size = size;
    return source;
}

static size_t larger(size_t one, size_t other) { return one > other ? one : other; }

Source *source_from_image(const void *image) {
    Elf64_Ehdr header;
    if (!is_gfx1250(image, sizeof header)) return source_from_memory(image, 0);
    memcpy(&header, image, sizeof header);
    size_t size = larger(header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr),
                         header.e_phoff + header.e_phnum * sizeof(Elf64_Phdr));
    for (size_t index = 0; index < header.e_shnum; index++) {
        Elf64_Shdr section;
        memcpy(&section, (const char *)image + header.e_shoff + index * sizeof section, sizeof section);
        if (section.sh_type != SHT_NOBITS) size = larger(size, section.sh_offset + section.sh_size);
    }
    return source_from_memory(image, larger(size, sizeof header));
}

static bool read_at(int file, size_t offset, void *buffer, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(file, (char *)buffer + done, size - done, (off_t)(offset + done));
        if (count > 0) done += (size_t)count;
        else if (count == 0 || errno != EINTR) return false;
    }
    return true;
}

static char *path_of(int file) {
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return strdup(readlink(link, path, sizeof path - 1) < 0 ? link : path);
}

/* Read at once, since the program may close the file before it loads. */
Source *source_from_file(int file, size_t offset, size_t size) {
    struct stat status;
    if (fstat(file, &status) || offset > (size_t)status.st_size) return NULL;
    if (size == WHOLE_FILE) size = (size_t)status.st_size - offset;
    char header[sizeof(Elf64_Ehdr)];
    if (size > (size_t)status.st_size - offset) return NULL;
    if (size >= sizeof header && !read_at(file, offset, header, sizeof header)) return NULL;
    Source *source = new_source(offset, is_gfx1250(header, size) ? size : 0);
    if (!source) return NULL;
    source->path = path_of(file);
    if (source->path && read_at(file, offset, source->copy, source->size)) return source;
    source_release(source);
    return NULL;
}

void source_release(Source *source) {
    if (!source || __atomic_sub_fetch(&source->users, 1, __ATOMIC_ACQ_REL)) return;
    pthread_rwlock_destroy(&source->lock);
    free(source->path), free(source->copy), free(source);
}

/* A load that is still under way carries on with a copy. */
void source_disown(Source *source) {
    if (source && !source->path && __atomic_load_n(&source->users, __ATOMIC_ACQUIRE) > 1) {
        pthread_rwlock_wrlock(&source->lock);
        source->copy = malloc(source->size);
        if (source->copy) memcpy(source->copy, source->bytes, source->size);
        else source->size = 0;
        source->bytes = source->copy;
        pthread_rwlock_unlock(&source->lock);
    }
    source_release(source);
}
