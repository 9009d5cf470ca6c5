/* For each path on standard input, rewrites that file on THREADS threads at once and prints a line for each:
 * the status, the output in hexadecimal, and the message. Usage: library_host THREADS */
#include <hotswap.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_THREADS 64

static void *load(void *path) {
    FILE *file = fopen(path, "rb");
    char *input = malloc(1 << 20), *message;
    if (!file || !input) abort();
    size_t size = fread(input, 1, 1 << 20, file), output_size;
    fclose(file);
    void *output;
    int status = hotswap_rewrite(input, size, &output, &output_size, &message);
    if ((status == HOTSWAP_DONE) != (output != NULL)) abort();
    flockfile(stdout);
    printf("%d ", status);
    for (size_t at = 0; at < output_size; at++) {
        unsigned char byte = ((unsigned char *)output)[at];
        putchar_unlocked("0123456789abcdef"[byte >> 4]);
        putchar_unlocked("0123456789abcdef"[byte & 15]);
    }
    putchar(' ');
    for (char *at = message; at && *at; at++) putchar(*at == '\n' ? ' ' : *at);
    putchar('\n');
    fflush(stdout);
    funlockfile(stdout);
    hotswap_free(output);
    hotswap_free(message);
    free(input);
    return NULL;
}

int main(int count, char **arguments) {
    int threads = count == 2 ? atoi(arguments[1]) : 0;
    if (threads < 1 || threads > MOST_THREADS) return 2;
    for (char path[4096]; fgets(path, sizeof path, stdin);) {
        pthread_t running[MOST_THREADS];
        path[strcspn(path, "\n")] = 0;
        for (int each = 0; each < threads; each++)
            if (pthread_create(&running[each], NULL, load, path)) abort();
        for (int each = 0; each < threads; each++) pthread_join(running[each], NULL);
    }
    return 0;
}
