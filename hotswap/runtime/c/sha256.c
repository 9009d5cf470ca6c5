/* SHA-256 (FIPS 180-4). The library loads into other people's processes, so it depends on libc alone. */
#include "internal.h"

#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#endif

static const uint32_t INITIAL[8] = {
    0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19,
};

static const uint32_t ROUNDS[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
};

static uint32_t rotate(uint32_t word, int bits) { return word >> bits | word << (32 - bits); }

static void compress_portably(uint32_t state[8], const uint8_t *block, size_t blocks) {
    for (; blocks; blocks--, block += 64) {
        uint32_t w[64];
        for (int t = 0; t < 16; t++) {
            const uint8_t *bytes = block + 4 * t;
            w[t] = (uint32_t)bytes[0] << 24 | (uint32_t)bytes[1] << 16 | (uint32_t)bytes[2] << 8 | bytes[3];
        }
        for (int t = 16; t < 64; t++) {
            uint32_t far = w[t - 15], near = w[t - 2];
            w[t] = w[t - 16] + (rotate(far, 7) ^ rotate(far, 18) ^ far >> 3) + w[t - 7] +
                   (rotate(near, 17) ^ rotate(near, 19) ^ near >> 10);
        }
        uint32_t a = state[0], b = state[1], c = state[2], d = state[3];
        uint32_t e = state[4], f = state[5], g = state[6], h = state[7];
        for (int t = 0; t < 64; t++) {
            uint32_t first = h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + ((e & f) ^ (~e & g));
            uint32_t second = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
            first += ROUNDS[t] + w[t];
            h = g, g = f, f = e, e = d + first, d = c, c = b, b = a, a = first + second;
        }
        const uint32_t sums[8] = {a, b, c, d, e, f, g, h};
        for (int word = 0; word < 8; word++) state[word] += sums[word];
    }
}

#if defined(__x86_64__) && !defined(HOTSWAP_PORTABLE_SHA)
static bool has_sha_instructions;

/* CPUID is slow in a virtual machine, so it is asked once. */
__attribute__((constructor)) static void detect(void) {
    unsigned a, b, c, d;
    has_sha_instructions = __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & bit_SHA);
}

/* The instructions hold the state as two vectors, ABEF and CDGH, and do two rounds at a time. */
__attribute__((target("sha,sse4.1"))) static void compress_natively(uint32_t state[8], const uint8_t *block,
                                                                    size_t blocks) {
    const __m128i big_endian = _mm_set_epi8(12, 13, 14, 15, 8, 9, 10, 11, 4, 5, 6, 7, 0, 1, 2, 3);
    __m128i abef = _mm_set_epi32((int)state[0], (int)state[1], (int)state[4], (int)state[5]);
    __m128i cdgh = _mm_set_epi32((int)state[2], (int)state[3], (int)state[6], (int)state[7]);
    for (; blocks; blocks--, block += 64) {
        __m128i w[4], abef_before = abef, cdgh_before = cdgh;
#pragma GCC unroll 16
        for (int t = 0; t < 16; t++) {
            if (t < 4) {
                w[t] = _mm_shuffle_epi8(_mm_loadu_si128((const __m128i *)block + t), big_endian);
            } else {
                __m128i last = w[(t + 3) % 4], partial = _mm_sha256msg1_epu32(w[t % 4], w[(t + 1) % 4]);
                partial = _mm_add_epi32(partial, _mm_alignr_epi8(last, w[(t + 2) % 4], 4));
                w[t % 4] = _mm_sha256msg2_epu32(partial, last);
            }
            __m128i words = _mm_add_epi32(w[t % 4], _mm_loadu_si128((const __m128i *)ROUNDS + t));
            cdgh = _mm_sha256rnds2_epu32(cdgh, abef, words);
            abef = _mm_sha256rnds2_epu32(abef, cdgh, _mm_srli_si128(words, 8));
        }
        abef = _mm_add_epi32(abef, abef_before);
        cdgh = _mm_add_epi32(cdgh, cdgh_before);
    }
    static const int ORDER[8] = {5, 4, 1, 0, 7, 6, 3, 2};
    uint32_t lanes[8];
    _mm_storeu_si128((__m128i *)lanes, abef);
    _mm_storeu_si128((__m128i *)lanes + 1, cdgh);
    for (int lane = 0; lane < 8; lane++) state[ORDER[lane]] = lanes[lane];
}
#define compress (has_sha_instructions ? compress_natively : compress_portably)
#else
#define compress compress_portably
#endif

void sha256(const void *data, size_t size, uint8_t digest[DIGEST_BYTES]) {
    uint32_t state[8];
    memcpy(state, INITIAL, sizeof state);
    compress(state, data, size / 64);

    uint8_t tail[128] = {0};
    size_t rest = size % 64, end = rest < 56 ? 64 : 128;
    if (rest) memcpy(tail, (const uint8_t *)data + size - rest, rest);
    tail[rest] = 0x80;
    for (size_t byte = 0; byte < 8; byte++) tail[end - 1 - byte] = (uint8_t)((uint64_t)size * 8 >> 8 * byte);
    compress(state, tail, end / 64);
    for (int byte = 0; byte < DIGEST_BYTES; byte++) digest[byte] = (uint8_t)(state[byte / 4] >> (24 - byte % 4 * 8));
}

void to_hex(const uint8_t digest[DIGEST_BYTES], char text[2 * DIGEST_BYTES + 1]) {
    for (int digit = 0; digit < 2 * DIGEST_BYTES; digit++)
        text[digit] = "0123456789abcdef"[digest[digit / 2] >> (digit % 2 ? 0 : 4) & 15];
    text[2 * DIGEST_BYTES] = 0;
}
