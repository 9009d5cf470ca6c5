/* hotswap.h: an answer from the cache if there is one, and otherwise from the worker. */
#include "internal.h"

#include <stdlib.h>
#include <string.h>

#define LARGEST_INPUT ((uint64_t)2 << 30)
#define NO_PYTHON "cannot find this installation's Python; set HOTSWAP_PYTHON"

bool answer_allocate(Answer *answer, const AnswerHeader *header) {
    if (header->output_size > 4 * LARGEST_INPUT || header->message_size > LARGEST_INPUT) return false;
    char *output = malloc(header->output_size + 1), *message = malloc(header->message_size + 1);
    *answer = (Answer){(int)header->status, output, header->output_size, message};
    if (!output || !message) {
        answer_free(answer);
        return false;
    }
    output[header->output_size] = message[header->message_size] = 0;
    return true;
}

void answer_free(Answer *answer) {
    free(answer->output);
    free(answer->message);
    *answer = (Answer){0};
}

static Answer failure(int status, const char *reason) { return (Answer){status, NULL, 0, strdup(reason)}; }

Answer rewrite_with_options(const void *input, size_t size, const char *options) {
    if (!input || !size) return failure(HOTSWAP_BAD_INPUT, "the input is empty");
    if (size > LARGEST_INPUT) return failure(HOTSWAP_BAD_INPUT, "the input is larger than the limit of 2 GiB");
    const Settings *set = settings();
    if (!set->home) return failure(HOTSWAP_OUT_OF_RESOURCES, "cannot find where this library is installed");
    char *all = formatted("%s%s%s", set->options, *set->options && *options ? " " : "", options);
    if (!all) return failure(HOTSWAP_OUT_OF_RESOURCES, "out of memory");

    Answer answer;
    uint8_t build[DIGEST_BYTES], digest[DIGEST_BYTES];
    sha256(input, size, digest);
    if (!cache_build(build) || !cache_find(build, digest, all, &answer))
        answer = set->python ? worker_rewrite(input, size, digest, all) : failure(HOTSWAP_OUT_OF_RESOURCES, NO_PYTHON);
    free(all);

    if (answer.status != HOTSWAP_DONE) {
        free(answer.output);
        answer.output = NULL, answer.output_size = 0;
    }
    if (answer.message && !*answer.message) {
        free(answer.message);
        answer.message = NULL;
    }
    return answer;
}

EXPORTED int hotswap_rewrite(const void *input, size_t size, void **output, size_t *output_size, char **message) {
    Answer answer = output && output_size ? rewrite_with_options(input, size, "")
                                          : failure(HOTSWAP_BAD_INPUT, "output and output_size must not be null");
    if (output) *output = answer.output;
    if (output_size) *output_size = answer.output_size;
    if (message)
        *message = answer.message;
    else
        free(answer.message);
    return answer.status;
}

EXPORTED void hotswap_free(void *pointer) { free(pointer); }
