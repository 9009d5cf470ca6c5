/* Rewrites AMDGPU code objects built for gfx1250 stepping B0 so that they run on stepping A0.
 *
 * Compile and link with `hotswap config --cflags --libs`. Both functions may be called from any thread.
 */
#ifndef HOTSWAP_H
#define HOTSWAP_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    HOTSWAP_DONE = 0,            /* The output runs on A0. It equals the input if nothing had to change. */
    HOTSWAP_REFUSED = 1,         /* The input needs a rewrite that cannot be made safely. */
    HOTSWAP_BAD_INPUT = 2,       /* It is not a gfx1250 code object, nor a file that holds some. */
    HOTSWAP_OUT_OF_RESOURCES = 3 /* Memory ran out, or the rewriter could not start, died or timed out. */
};

/* Returns one of the above. `*output` is null unless the result is HOTSWAP_DONE. `*message` is null, or holds the
 * reason for a failure or the warnings of a success; `message` itself may be null. Free both with hotswap_free. */
int hotswap_rewrite(const void *input, size_t size, void **output, size_t *output_size, char **message);

void hotswap_free(void *pointer);

#ifdef __cplusplus
}
#endif

#endif
