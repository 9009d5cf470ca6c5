/* Tells, without starting Python, whether the rewriter is still the one that wrote a manifest or an inventory.
 * manifest.py describes both. */
#include "internal.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define HEX (2 * DIGEST_BYTES)
#define STAMP_BYTES 80
#define PLUGIN_GROUP "hotswap.rules"

static void take_stamp(const char *path, char stamp[STAMP_BYTES]) {
    struct stat file;
    if (stat(path, &file)) file = (struct stat){0};
    snprintf(stamp, STAMP_BYTES, "%" PRId64 " %" PRId64 " %" PRId64 " ",
             (int64_t)file.st_mtim.tv_sec * 1000000000 + file.st_mtim.tv_nsec,
             (int64_t)file.st_ctim.tv_sec * 1000000000 + file.st_ctim.tv_nsec, (int64_t)file.st_size);
}

static void hex_digest(const char *data, size_t size, char text[HEX + 1]) {
    uint8_t digest[DIGEST_BYTES];
    sha256(data, size, digest);
    to_hex(digest, text);
}

/* Whether it starts with a line with the checksum of the rest, and has room for a line with the build. */
static bool is_whole(const char *text) {
    char checksum[HEX + 1];
    size_t size = strlen(text);
    if (size < 2 * (HEX + 1)) return false;
    hex_digest(text + HEX + 1, size - HEX - 1, checksum);
    return !memcmp(checksum, text, HEX) && text[HEX] == '\n';
}

static bool is_unchanged(const char *line, const char *end) {
    char path[PATH_MAX], stamp[STAMP_BYTES];
    const char *name = memchr(line, '/', (size_t)(end - line));
    if (!name || end - name >= PATH_MAX) return false;
    memcpy(path, name, (size_t)(end - name));
    path[end - name] = 0;
    take_stamp(path, stamp);
    return strlen(stamp) == (size_t)(name - line) && !memcmp(stamp, line, (size_t)(name - line));
}

bool manifest_is_current(const char *manifest, uint8_t build[DIGEST_BYTES]) {
    if (!is_whole(manifest)) return false;
    const char *line = manifest + HEX + 1;
    sha256(line, HEX, build);
    for (line += HEX + 1; *line;) {
        const char *end = strchr(line, '\n');
        if (!end || !is_unchanged(line, end)) return false;
        line = end + 1;
    }
    return true;
}

static char *contents(int directory, const char *path, size_t *size) {
    return read_and_close(openat(directory, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK), size);
}

/* What cannot be read counts as empty, as it does in manifest.py. */
static bool has_contents(const char *path, const char *expected) {
    char digest[HEX + 1];
    size_t size;
    char *text = contents(AT_FDCWD, path, &size);
    hex_digest(text ? text : "", text ? size : 0, digest);
    free(text);
    return !strcmp(digest, expected);
}

static bool may_add_rules(int directory, const char *name) {
    if (!fnmatch("*.pth", name, 0)) return true;
    if (fnmatch("*.dist-info", name, FNM_CASEFOLD) && fnmatch("*egg-info", name, FNM_CASEFOLD)) return false;
    char path[PATH_MAX];
    size_t size;
    snprintf(path, sizeof path, "%s/entry_points.txt", name);
    char *text = contents(directory, path, &size);
    bool is_plugin = text && memmem(text, size, PLUGIN_GROUP, strlen(PLUGIN_GROUP));
    free(text);
    return is_plugin;
}

/* Those that it had are listed as files, so a count is enough to notice another. */
static bool has_additions(const char *path, int expected) {
    DIR *listing = opendir(path);
    if (!listing) return !expected && (errno == ENOENT || errno == EACCES);
    int count = 0;
    for (struct dirent *each; (each = readdir(listing));) count += may_add_rules(dirfd(listing), each->d_name);
    closedir(listing);
    return count == expected;
}

/* Another Python may have other plugins. Where there is none, the installation's files are all that there is. */
static bool is_the_python(const char *path) {
    const char *python = settings()->python;
    return !python || !strcmp(python, path) || access(python, F_OK);
}

/* How much of the library's directory is the root, given the part that lies below it; or -1. */
static int root_length(const char *below) {
    const char *home = settings()->home;
    int length = (int)strlen(home) - (int)strlen(below);
    return length >= 0 && !strcmp(home + length, below) ? length : -1;
}

/* Checks a line `KIND VALUE PATH`, and adds its stamp. That is taken first, so that a change in between is noticed. */
static bool check_item(char *line, int root, FILE *manifest) {
    const char *kind = strsep(&line, " "), *value = strsep(&line, " "), *user = secure_getenv("HOME");
    if (!line) return false;
    char stamp[STAMP_BYTES];
    char *path = *line == '.'   ? formatted("%.*s%s", root, settings()->home, line + 1)
                 : *line == '~' ? formatted("%s%s", user ? user : "", line + 1)
                                : strdup(line);
    if (!path) return false;
    bool holds;
    if (!strcmp(kind, "python")) {
        holds = is_the_python(path);
    } else {
        take_stamp(path, stamp);
        fprintf(manifest, "%s%s\n", stamp, path);
        holds = strcmp(kind, "directory") ? has_contents(path, value) : has_additions(path, atoi(value));
    }
    free(path);
    return holds;
}

char *manifest_from_inventory(char *inventory) {
    if (!is_whole(inventory)) return NULL;
    const char *checksum = strsep(&inventory, "\n"), *build = strsep(&inventory, "\n");
    int root = inventory ? root_length(strsep(&inventory, "\n")) : -1;
    char *manifest = NULL;
    size_t size;
    FILE *stream = root < 0 ? NULL : open_memstream(&manifest, &size);
    if (!stream) return NULL;
    bool holds = fprintf(stream, "%s\n%s\n", checksum, build) > 0;
    while (holds && inventory && *inventory) holds = check_item(strsep(&inventory, "\n"), root, stream);
    holds = holds && !ferror(stream);
    if (fclose(stream) || !holds || !manifest) {
        free(manifest);
        return NULL;
    }
    hex_digest(manifest + HEX + 1, size - HEX - 1, manifest); /* in place of the inventory's checksum */
    manifest[HEX] = '\n';
    return manifest;
}
