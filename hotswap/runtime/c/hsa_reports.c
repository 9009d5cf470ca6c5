/* Tells the user which object a failure or a warning is about, and saves one that failed.
 * The object may be damaged in any way, and its names are the input's, so nothing in it is trusted. */
#include "hsa_tool.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOST_OCCUPANCY "scratch VGPRs lower the occupancy" /* how register_counts.py starts its warning */
#define OCCUPANCY_ADVICE                                                                                      \
    ". HIP keeps the original's register counts, so it reports too high an occupancy and a cooperative "      \
    "launch could hang. Rewrite the file ahead of time with `hotswap rewrite`. This is said only once."

enum { LONGEST_KERNEL_NAME = 200, LONGEST_PLACE = PATH_MAX + 64 };

/* A name must not steer a terminal or forge a line. */
static char *made_printable(char *text) {
    for (char *letter = text; *letter; letter++)
        if (*letter < ' ' || *letter > '~') *letter = '?';
    return text;
}

/* Where the object is */

static void write_place_in_file(char place[LONGEST_PLACE], const char *path, size_t offset) {
    snprintf(place, LONGEST_PLACE, offset ? "%s at offset %zu" : "%s", path, offset);
}

/* HIP gives the runtime an address inside the program or library that holds a bundle. */
static void write_place_in_memory(char place[LONGEST_PLACE], size_t address) {
    snprintf(place, LONGEST_PLACE, "the object at %#zx", address);
    FILE *mappings = fopen("/proc/self/maps", "re");
    if (!mappings) return;
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, mappings) > 0;) {
        size_t start, end, offset;
        if (sscanf(line, "%zx-%zx %*s %zx", &start, &end, &offset) != 3 || address < start || address >= end) continue;
        line[strcspn(line, "\n")] = 0;
        const char *path = strchr(line, '/');
        if (path) write_place_in_file(place, path, offset + (address - start));
        break;
    }
    free(line);
    fclose(mappings);
}

static const char *place_of(const Source *source, char place[LONGEST_PLACE]) {
    if (source->path) write_place_in_file(place, source->path, source->position);
    else write_place_in_memory(place, source->position);
    return made_printable(place);
}

/* Its first kernel */

static bool holds(const Source *source, uint64_t offset, uint64_t size) {
    return offset <= source->size && size <= source->size - offset;
}

static bool read_section(const Source *source, size_t index, Elf64_Shdr *section) {
    Elf64_Ehdr header;
    if (!holds(source, 0, sizeof header)) return false;
    memcpy(&header, source->bytes, sizeof header);
    if (index >= header.e_shnum || !holds(source, header.e_shoff, (index + 1) * sizeof *section)) return false;
    memcpy(section, (const char *)source->bytes + header.e_shoff + index * sizeof *section, sizeof *section);
    return true;
}

/* A stripped object still has this table, and every kernel is in it. */
static bool find_dynamic_symbols(const Source *source, Elf64_Shdr *symbols, Elf64_Shdr *names) {
    for (size_t index = 0; read_section(source, index, symbols); index++)
        if (symbols->sh_type == SHT_DYNSYM)
            return holds(source, symbols->sh_offset, symbols->sh_size) &&
                   read_section(source, symbols->sh_link, names) && holds(source, names->sh_offset, names->sh_size);
    return false;
}

/* The kernel whose descriptor has the lowest address. `kernel` is left as it is if there is none. */
static void write_first_kernel(const Source *source, char kernel[LONGEST_KERNEL_NAME + 1]) {
    enum { LONGEST_SYMBOL = 1 << 16, SUFFIX_LENGTH = sizeof ".kd" - 1 };
    const char *bytes = source->bytes;
    Elf64_Shdr symbols, names;
    if (!find_dynamic_symbols(source, &symbols, &names)) return;
    uint64_t lowest = UINT64_MAX;
    for (size_t index = 0; index < symbols.sh_size / sizeof(Elf64_Sym); index++) {
        Elf64_Sym symbol;
        memcpy(&symbol, bytes + symbols.sh_offset + index * sizeof symbol, sizeof symbol);
        if (symbol.st_value >= lowest || symbol.st_name >= names.sh_size) continue;
        const char *name = bytes + names.sh_offset + symbol.st_name;
        size_t room = names.sh_size - symbol.st_name;
        size_t length = strnlen(name, room < LONGEST_SYMBOL ? room : LONGEST_SYMBOL);
        if (length <= SUFFIX_LENGTH || memcmp(name + length - SUFFIX_LENGTH, ".kd", SUFFIX_LENGTH)) continue;
        snprintf(kernel, LONGEST_KERNEL_NAME + 1, "%.*s", (int)(length - SUFFIX_LENGTH), name);
        lowest = symbol.st_value;
    }
}

/* Saving it */

/* Gives 0 or an error number. The file appears whole or not at all, and only its owner may read it. */
static int write_object(const Source *source, const char *path) {
    char temporary[LONGEST_PLACE + sizeof ".XXXXXX"];
    snprintf(temporary, sizeof temporary, "%s.XXXXXX", path);
    int file = mkostemp(temporary, O_CLOEXEC), error = 0;
    if (file < 0) return errno;
    for (size_t done = 0; !error && done < source->size;) {
        ssize_t count = write(file, (const char *)source->bytes + done, source->size - done);
        if (count >= 0) done += (size_t)count;
        else if (errno != EINTR) error = errno;
    }
    if (close(file) && !error) error = errno;
    if (!error && rename(temporary, path)) error = errno;
    if (error) unlink(temporary);
    return error;
}

static void save(const Source *source, const char *digest) {
    const char *directory = settings()->failed_objects;
    if (!directory) {
        fputs("hotswap: to save the object for a bug report, set HOTSWAP_SAVE_FAILED to a directory\n", stderr);
        return;
    }
    char path[LONGEST_PLACE];
    snprintf(path, sizeof path, "%s/%.16s.co", directory, digest);
    int error = mkdir(directory, S_IRWXU) && errno != EEXIST ? errno : write_object(source, path);
    if (error) fprintf(stderr, "hotswap: cannot save the object as %s: %s\n", made_printable(path), strerror(error));
    else fprintf(stderr, "hotswap: saved the object as %s\n", made_printable(path));
}

/* Reports */

void report_warning(const Source *source, const char *warning) {
    char place[LONGEST_PLACE];
    static atomic_flag has_advised = ATOMIC_FLAG_INIT;
    for (const char *line = warning, *end; *line; line = *end ? end + 1 : end) {
        end = strchrnul(line, '\n');
        bool is_of_occupancy = !strncmp(line, LOST_OCCUPANCY, strlen(LOST_OCCUPANCY));
        if (is_of_occupancy && atomic_flag_test_and_set(&has_advised)) continue;
        fprintf(stderr, "hotswap: %s: warning: %.*s%s\n", place_of(source, place), (int)(end - line), line,
                is_of_occupancy ? OCCUPANCY_ADVICE : "");
    }
}

void report_failure(const Source *source, const char *reason) {
    const char *outcome = choices.may_load_unpatched ? "loading UNPATCHED, as asked," : "cannot load";
    if (!source) {
        fprintf(stderr, "hotswap: %s an object:\n%s\n", outcome, reason);
        return;
    }
    char place[LONGEST_PLACE], kernel[LONGEST_KERNEL_NAME + 1] = "", hex[2 * DIGEST_BYTES + 1];
    uint8_t digest[DIGEST_BYTES];
    sha256(source->bytes, source->size, digest);
    to_hex(digest, hex);
    write_first_kernel(source, kernel);
    fprintf(stderr, "hotswap: %s %s (%zu bytes, SHA-256 %.16s%s%s):\n%s\n", outcome, place_of(source, place),
            source->size, hex, *kernel ? ", first kernel " : "", made_printable(kernel), reason);
    save(source, hex);
}
