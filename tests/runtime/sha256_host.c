/* Prints the SHA-256 and CRC-32 of standard input from its second byte on, cut to each length that is given. */
#include "internal.h"

#include <stdio.h>
#include <stdlib.h>

int main(int count, char **lengths) {
    static char data[1 << 20];
    if (!fread(data, 1, sizeof data, stdin)) return 2;
    for (int each = 1; each < count; each++) {
        uint8_t digest[DIGEST_BYTES];
        char text[2 * DIGEST_BYTES + 1];
        sha256(data + 1, (size_t)atol(lengths[each]), digest);
        to_hex(digest, text);
        printf("%s %u\n", text, crc32_after(7, data + 1, (size_t)atol(lengths[each])));
    }
    return 0;
}
