/* What the library's files share. Only what is marked EXPORTED can be seen from outside. */
#ifndef HOTSWAP_INTERNAL_H
#define HOTSWAP_INTERNAL_H

#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "hotswap.h"

#define EXPORTED __attribute__((visibility("default")))
#define DIGEST_BYTES 32

/* sha256.c */
void sha256(const void *data, size_t size, uint8_t digest[DIGEST_BYTES]);
void to_hex(const uint8_t digest[DIGEST_BYTES], char text[2 * DIGEST_BYTES + 1]);

/* crc32.c. `earlier` is the CRC of what comes before the data, or 0. */
uint32_t crc32_after(uint32_t earlier, const void *data, size_t size);

/* settings.c. The environment is read once, so that every load of a process is treated alike. */
typedef struct {
    char *home;            /* the directory of this library; null if memory ran out */
    char *python;          /* null if none was found */
    char *cache;           /* null if there is to be none */
    char *failed_objects;  /* the directory in which the hook saves them, or null */
    char *options;         /* HOTSWAP_OPTIONS */
    char **environment;    /* for the worker */
    double timeout_seconds;
} Settings;

const Settings *settings(void);
/* A string from malloc, or null. */
char *formatted(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* An answer as the worker sends it and as the cache stores it: this header, the output, then the message. */
typedef struct {
    uint64_t status, output_size, message_size;
} AnswerHeader;

typedef struct {
    int status;
    void *output;
    size_t output_size;
    char *message;
} Answer;

/* rewrite.c. `options` are added to the user's, and are written as on the command line. */
Answer rewrite_with_options(const void *input, size_t size, const char *options);
/* Allocates for what the header announces. Both buffers end in a zero byte. */
bool answer_allocate(Answer *answer, const AnswerHeader *header);
void answer_free(Answer *answer);

/* manifest.c. True if every file that the manifest lists is as it was. */
bool manifest_is_current(const char *manifest, uint8_t build[DIGEST_BYTES]);
/* The manifest, from malloc, of an installation that has the contents which `inventory` lists; otherwise null. */
char *manifest_from_inventory(char *inventory);

/* cache.c */
/* The rest of a regular file, from malloc and ending in a zero byte, or null. It closes the file. */
char *read_and_close(int file, size_t *size);
bool cache_build(uint8_t build[DIGEST_BYTES]);
bool cache_find(const uint8_t build[DIGEST_BYTES], const uint8_t input[DIGEST_BYTES], const char *options,
                Answer *answer);

/* worker.c */
Answer worker_rewrite(const void *input, size_t size, const uint8_t digest[DIGEST_BYTES], const char *options);

#endif
