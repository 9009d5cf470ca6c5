/* zlib's CRC-32, which finds damage in a cache entry at a tenth of SHA-256's cost. */
#include "internal.h"

#define POLYNOMIAL 0xEDB88320u /* with x^0 as its highest bit */

static uint32_t divide(uint32_t remainder, const uint8_t *bytes, size_t size) {
    for (size_t index = 0; index < size; index++) {
        remainder ^= bytes[index];
        for (int bit = 0; bit < 8; bit++) remainder = remainder >> 1 ^ (remainder & 1 ? POLYNOMIAL : 0);
    }
    return remainder;
}

#ifdef __x86_64__
#include <immintrin.h>

enum { LANES = 4, BLOCK_BYTES = LANES * sizeof(__m128i) };

/* A block leaves the same remainder if it is multiplied by x^512, reduced, and added to the block after it. So all
 * blocks are folded into the last, and only that is divided. Each half of a lane has a factor of its own. */
__attribute__((target("pclmul"))) static uint32_t fold(uint32_t remainder, const __m128i_u *next, size_t blocks) {
    const __m128i factors = _mm_set_epi64x(0x1C6E41596, 0x154442BD4); /* x^480 and x^544, reduced */
    __m128i lanes[LANES];
    for (int lane = 0; lane < LANES; lane++) lanes[lane] = *next++;
    lanes[0] ^= _mm_cvtsi32_si128((int)remainder);
    while (--blocks) {
#pragma GCC unroll 4
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] = _mm_clmulepi64_si128(lanes[lane], factors, 0x00) ^
                          _mm_clmulepi64_si128(lanes[lane], factors, 0x11) ^ *next++;
    }
    return divide(0, (const uint8_t *)lanes, BLOCK_BYTES);
}
#endif

uint32_t crc32_after(uint32_t earlier, const void *data, size_t size) {
    uint32_t remainder = ~earlier;
    size_t folded = 0;
#ifdef __x86_64__
    if (size >= BLOCK_BYTES && __builtin_cpu_supports("pclmul")) {
        remainder = fold(remainder, data, size / BLOCK_BYTES);
        folded = size - size % BLOCK_BYTES;
    }
#endif
    return ~divide(remainder, (const uint8_t *)data + folded, size - folded);
}
