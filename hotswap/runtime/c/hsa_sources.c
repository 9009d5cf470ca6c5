/* The objects that a program offers: a copy of each that is for gfx1250, and where it came from. */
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

/* It has room for `size` bytes. */
static Source *new_source(size_t position, size_t size) {
    Source *source = malloc(sizeof *source);
    void *bytes = size ? malloc(size) : NULL;
    if (source && (bytes || !size)) {
        *source = (Source){.users = 1, .position = position, .bytes = bytes, .size = size};
        return source;
    }
    free(source), free(bytes);
    return NULL;
}

Source *source_from_memory(const void *bytes, size_t size) {
    Source *source = new_source((uintptr_t)bytes, is_gfx1250(bytes, size) ? size : 0);
    if (source && source->bytes) memcpy(source->bytes, bytes, size);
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
    if (source->path && read_at(file, offset, source->bytes, source->size)) return source;
    source_release(source);
    return NULL;
}

void source_release(Source *source) {
    if (!source || __atomic_sub_fetch(&source->users, 1, __ATOMIC_ACQ_REL)) return;
    free(source->path), free(source->bytes), free(source);
}
