/* rewrite_host INPUT OUTPUT: prints "miss" if the rewrite started a process, and otherwise "hit". */
#include <hotswap.h>
#include <stdio.h>
#include <sys/wait.h>

int main(int count, char **arguments) {
    static char input[1 << 20];
    FILE *file = count == 3 ? fopen(arguments[1], "rb") : NULL;
    if (!file) return 100;
    size_t size = fread(input, 1, sizeof input, file), output_size;
    void *output;
    char *message;
    int status = hotswap_rewrite(input, size, &output, &output_size, &message);
    if (message) fputs(message, stderr);
    if (status != HOTSWAP_DONE) return status;
    if (!freopen(arguments[2], "wb", file) || !fwrite(output, output_size, 1, file) || fclose(file)) return 100;
    puts(waitpid(-1, NULL, WNOHANG | __WALL) < 0 ? "hit" : "miss");
    hotswap_free(output);
    hotswap_free(message);
    return 0;
}
