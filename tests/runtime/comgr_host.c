/* comgr_host SCOPE INPUT OUTPUT SOURCE_ISA TARGET_ISA KIND [OPTIONS_SIZE FLAGS]
 * Opens the real COMGR in the scope "global" or "local", makes one call and prints COMGR's name for its status.
 * With the scope "none" it prints the number. An ISA of "null" is a null pointer. */
#include <assert.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#if __has_include(<amd_comgr/amd_comgr.h>)
#include <amd_comgr/amd_comgr.h>
#else
#include <amd_comgr.h>
#endif

#define COMGR(name) ((__typeof__(&amd_comgr_##name))dlsym(comgr, "amd_comgr_" #name))
#define UNTOUCHED 12345

typedef struct {
    size_t size;
    uint64_t flags;
} Options;

amd_comgr_status_t amd_comgr_hotswap_rewrite(amd_comgr_data_t, const char *, const char *, amd_comgr_data_t *);
amd_comgr_status_t amd_comgr_hotswap_rewrite_with_options(amd_comgr_data_t, const char *, const char *,
                                                          const Options *, amd_comgr_data_t *);

int main(int count, char **arguments) {
    static char original[1 << 20], bytes[1 << 20];
    assert(count == 7 || count == 9);
    const char *source = strcmp(arguments[4], "null") ? arguments[4] : NULL, *target = arguments[5], *name;
    amd_comgr_data_t input = {1}, output = {UNTOUCHED};
    if (!strcmp(arguments[1], "none")) return printf("%d\n", amd_comgr_hotswap_rewrite(input, source, target, &output)) < 0;
    void *comgr = dlopen("libamd_comgr.so.2", RTLD_LAZY | (strcmp(arguments[1], "local") ? RTLD_GLOBAL : RTLD_LOCAL));
    FILE *file = fopen(arguments[2], "rb");
    assert(comgr && file);
    size_t size = fread(original, 1, sizeof original, file), got;
    fclose(file);
    assert(!COMGR(create_data)(atoi(arguments[6]), &input));
    assert(!size || !COMGR(set_data)(input, size, original));

    amd_comgr_status_t status;
    if (count == 9) {
        Options options = {strtoul(arguments[7], NULL, 0), strtoull(arguments[8], NULL, 0)};
        status = amd_comgr_hotswap_rewrite_with_options(input, source, target, &options, &output);
    } else {
        status = amd_comgr_hotswap_rewrite(input, source, target, &output);
    }
    assert(!COMGR(status_string)(status, &name));
    puts(name);

    got = size;
    assert(!size || (!COMGR(get_data)(input, &got, bytes) && !memcmp(bytes, original, size)));
    assert(!COMGR(release_data)(input));
    if (status != AMD_COMGR_STATUS_SUCCESS) return output.handle != UNTOUCHED;
    amd_comgr_data_kind_t kind;
    assert(!COMGR(get_data_kind)(output, &kind) && kind == AMD_COMGR_DATA_KIND_EXECUTABLE);
    assert(!COMGR(get_data)(output, &got, NULL) && got <= sizeof bytes && !COMGR(get_data)(output, &got, bytes));
    assert((file = fopen(arguments[3], "wb")) && fwrite(bytes, got, 1, file) && !fclose(file));
    return COMGR(release_data)(output);
}
