/* Tells, without starting Python, whether the rewriter is still the one that wrote a manifest (manifest.py). */
#include "internal.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define HEX (2 * DIGEST_BYTES)

static bool is_unchanged(const char *line, const char *end) {
    char path[PATH_MAX], stamp[80] = "0 0 0 ";
    const char *name = memchr(line, '/', (size_t)(end - line));
    if (!name || end - name >= PATH_MAX) return false;
    memcpy(path, name, (size_t)(end - name));
    path[end - name] = 0;
    struct stat file;
    if (stat(path, &file) == 0)
        snprintf(stamp, sizeof stamp, "%" PRId64 " %" PRId64 " %" PRId64 " ",
                 (int64_t)file.st_mtim.tv_sec * 1000000000 + file.st_mtim.tv_nsec,
                 (int64_t)file.st_ctim.tv_sec * 1000000000 + file.st_ctim.tv_nsec, (int64_t)file.st_size);
    return strlen(stamp) == (size_t)(name - line) && !memcmp(stamp, line, (size_t)(name - line));
}

/* A line with the checksum of the rest, a line with the build, then a line for each file. */
bool manifest_is_current(const char *manifest, uint8_t build[DIGEST_BYTES]) {
    size_t size = strlen(manifest);
    if (size < 2 * (HEX + 1)) return false;
    char checksum[HEX + 1];
    const char *line = manifest + HEX + 1;
    sha256(line, size - HEX - 1, build);
    to_hex(build, checksum);
    if (memcmp(checksum, manifest, HEX) || manifest[HEX] != '\n') return false;
    sha256(line, HEX, build);
    for (line += HEX + 1; *line;) {
        const char *end = strchr(line, '\n');
        if (!end || !is_unchanged(line, end)) return false;
        line = end + 1;
    }
    return true;
}
