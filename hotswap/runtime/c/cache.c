/* Reads the cache. Only Python writes it, and cache.py describes the format. */
#include "internal.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORMAT_DIRECTORY "v1"
#define LARGEST_FILE (1 << 30) /* of those that are read whole, other than entries */

typedef struct {
    uint8_t key[DIGEST_BYTES], output_digest[DIGEST_BYTES], message_digest[DIGEST_BYTES];
    AnswerHeader answer;
} EntryHeader;

/* Whoever can write an entry chooses the code that the GPU runs. */
static int open_trusted(int directory, const char *name, int flags, struct stat *status) {
    int file = openat(directory, name, flags | O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return -1;
    bool is_ours = fstat(file, status) == 0 && (status->st_uid == geteuid() || status->st_uid == 0);
    if (is_ours && !(status->st_mode & (S_IWGRP | S_IWOTH)) && (flags & O_DIRECTORY || S_ISREG(status->st_mode)))
        return file;
    close(file);
    return -1;
}

static int open_directory(void) {
    struct stat status;
    int root = settings()->cache ? open_trusted(AT_FDCWD, settings()->cache, O_DIRECTORY, &status) : -1;
    if (root < 0) return -1;
    int directory = open_trusted(root, FORMAT_DIRECTORY, O_DIRECTORY | O_NOFOLLOW, &status);
    close(root);
    return directory;
}

static int open_in_cache(const uint8_t key[DIGEST_BYTES], const char *suffix, size_t *size) {
    struct stat status;
    char name[2 * DIGEST_BYTES + 16];
    to_hex(key, name);
    strcat(name, suffix);
    int directory = open_directory();
    if (directory < 0) return -1;
    int file = open_trusted(directory, name, O_NOFOLLOW, &status);
    close(directory);
    if (file >= 0) *size = (size_t)status.st_size;
    return file;
}

static bool read_all(int file, void *buffer, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = read(file, (char *)buffer + done, size - done);
        if (count == 0 || (count < 0 && errno != EINTR)) return false;
        if (count > 0) done += (size_t)count;
    }
    return true;
}

static bool digest_text(char *text, uint8_t digest[DIGEST_BYTES]) {
    if (!text) return false;
    sha256(text, strlen(text), digest);
    free(text);
    return true;
}

char *read_and_close(int file, size_t *size) {
    struct stat status;
    if (file < 0) return NULL;
    bool is_fit = !fstat(file, &status) && S_ISREG(status.st_mode) && status.st_size <= LARGEST_FILE;
    *size = is_fit ? (size_t)status.st_size : 0;
    char *text = is_fit ? calloc(*size + 1, 1) : NULL;
    if (text && !read_all(file, text, *size)) free(text), text = NULL;
    close(file);
    return text;
}

static char *stored_manifest(void) {
    const Settings *set = settings();
    uint8_t installation[DIGEST_BYTES];
    size_t size;
    if (!set->python || !digest_text(formatted("%s\n%s", set->home, set->python), installation)) return NULL;
    return read_and_close(open_in_cache(installation, ".manifest", &size), &size);
}

/* An inventory is named after where its installation was, so any of them may be this one's. */
static char *derived_manifest(void) {
    int directory = open_directory();
    if (directory < 0) return NULL;
    DIR *listing = fdopendir(directory);
    if (!listing) {
        close(directory);
        return NULL;
    }
    char *manifest = NULL;
    for (struct dirent *each; !manifest && (each = readdir(listing));) {
        struct stat status;
        size_t size;
        if (fnmatch("*.inventory", each->d_name, 0)) continue;
        char *inventory = read_and_close(open_trusted(directory, each->d_name, O_NOFOLLOW, &status), &size);
        if (inventory) manifest = manifest_from_inventory(inventory);
        free(inventory);
    }
    closedir(listing);
    return manifest;
}

/* The last derived manifest, so that a process reads the installation's files only once. */
static char *derived;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void after_fork(void) { pthread_mutex_init(&lock, NULL); }

__attribute__((constructor)) static void on_load(void) { pthread_atfork(NULL, NULL, after_fork); }

static char *remembered_manifest(void) {
    pthread_mutex_lock(&lock);
    char *copy = derived ? strdup(derived) : NULL;
    pthread_mutex_unlock(&lock);
    return copy;
}

static char *remember(char *manifest) {
    char *copy = manifest ? strdup(manifest) : NULL;
    pthread_mutex_lock(&lock);
    char *previous = derived;
    derived = copy;
    pthread_mutex_unlock(&lock);
    free(previous);
    return manifest;
}

static bool check_and_free(char *manifest, uint8_t build[DIGEST_BYTES]) {
    bool is_current = manifest && manifest_is_current(manifest, build);
    free(manifest);
    return is_current;
}

bool cache_build(uint8_t build[DIGEST_BYTES]) {
    return check_and_free(remembered_manifest(), build) || check_and_free(stored_manifest(), build) ||
           check_and_free(remember(derived_manifest()), build);
}

static bool has_digest(const void *data, size_t size, const uint8_t expected[DIGEST_BYTES]) {
    uint8_t digest[DIGEST_BYTES];
    sha256(data, size, digest);
    return !memcmp(digest, expected, DIGEST_BYTES);
}

static bool has_digests(const EntryHeader *header, const Answer *answer) {
    return has_digest(answer->output, answer->output_size, header->output_digest) &&
           has_digest(answer->message, header->answer.message_size, header->message_digest);
}

static bool has_checksum(int file, const EntryHeader *header, const Answer *answer) {
    uint32_t stored, found = crc32_after(0, header, sizeof *header);
    found = crc32_after(found, answer->output, answer->output_size);
    found = crc32_after(found, answer->message, header->answer.message_size);
    return read_all(file, &stored, sizeof stored) && stored == found;
}

static bool read_entry(int file, size_t size, const uint8_t key[DIGEST_BYTES], Answer *answer) {
    EntryHeader header;
    if (size < sizeof header || !read_all(file, &header, sizeof header)) return false;
    const AnswerHeader *sizes = &header.answer;
    size -= sizeof header;
    if (memcmp(header.key, key, DIGEST_BYTES) || sizes->status != (sizes->output_size ? HOTSWAP_DONE : HOTSWAP_REFUSED) ||
        sizes->output_size > size || sizes->message_size > size - sizes->output_size)
        return false;
    size_t checksum_size = size - sizes->output_size - sizes->message_size;
    if ((checksum_size && checksum_size != sizeof(uint32_t)) || !answer_allocate(answer, sizes)) return false;
    if (read_all(file, answer->output, answer->output_size) && read_all(file, answer->message, sizes->message_size) &&
        (checksum_size ? has_checksum(file, &header, answer) : has_digests(&header, answer)))
        return true;
    answer_free(answer);
    return false;
}

bool cache_find(const uint8_t build[DIGEST_BYTES], const uint8_t input[DIGEST_BYTES], const char *options,
                Answer *answer) {
    char build_text[2 * DIGEST_BYTES + 1], input_text[2 * DIGEST_BYTES + 1];
    uint8_t key[DIGEST_BYTES];
    size_t size;
    to_hex(build, build_text);
    to_hex(input, input_text);
    if (!digest_text(formatted("%s %s %s", build_text, input_text, options), key)) return false;
    int file = open_in_cache(key, ".entry", &size);
    if (file < 0) return false;
    bool is_found = read_entry(file, size, key, answer);
    if (is_found) futimens(file, NULL); /* the least recently used are pruned first */
    close(file);
    return is_found;
}
