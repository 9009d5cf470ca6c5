/* An ordinary program for the real runtime, which knows nothing of hotswap or of the pretend device.
 *
 *     rocr_host READER THREADS STARTS OBJECT...
 *
 * Starts the runtime STARTS times. Each time, each thread loads every object on every GPU, and prints a line of JSON
 * for each load. If $SAVE_IMAGES is 1, what the device then holds is saved in the working directory.
 */
#include <fcntl.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ven_amd_loader.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), abort()))
#define OK(call) CHECK((call) == HSA_STATUS_SUCCESS)
#define LOADED_INFO(name, value) \
    OK(loader.hsa_ven_amd_loader_loaded_code_object_get_info( \
        loaded, HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_##name, value))

enum { MOST_GPUS = 8, MOST_THREADS = 16, SLICE_PADDING = 100 };

static const char *reader_kind;
static char **paths;
static bool saves_images;
static hsa_agent_t gpus[MOST_GPUS];
static int gpu_count;
static hsa_ven_amd_loader_1_03_pfn_t loader;

static bool is(const char *kind) { return !strcmp(reader_kind, kind); }

static double now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static hsa_status_t note_gpu(hsa_agent_t agent, void *) {
    hsa_device_type_t type;
    OK(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
    if (type == HSA_DEVICE_TYPE_GPU) gpus[gpu_count++] = agent;
    return HSA_STATUS_SUCCESS;
}

/* Loading */

typedef struct {
    int file;
    char *bytes;
    size_t size;
} Object;

static hsa_code_object_reader_t make_reader(Object object) {
    hsa_code_object_reader_t reader;
    hsa_ven_amd_loader_1_03_pfn_t table = loader;
    if (is("old-slice")) OK(hsa_system_get_extension_table(HSA_EXTENSION_AMD_LOADER, 1, 2, &table));
    if (is("file"))
        OK(hsa_code_object_reader_create_from_file(object.file, &reader));
    else if (is("slice") || is("old-slice"))
        OK(table.hsa_ven_amd_loader_code_object_reader_create_from_file_with_offset_size(
            object.file, SLICE_PADDING, object.size - 2 * SLICE_PADDING, &reader));
    else
        OK(hsa_code_object_reader_create_from_memory(object.bytes, object.size, &reader));
    return reader;
}

static hsa_status_t load(hsa_executable_t executable, hsa_agent_t gpu, Object object, hsa_code_object_reader_t reader) {
    if (is("image"))
        return hsa_executable_load_code_object(executable, gpu, (hsa_code_object_t){(uintptr_t)object.bytes}, "");
    if (is("program")) return hsa_executable_load_program_code_object(executable, reader, "", NULL);
    return hsa_executable_load_agent_code_object(executable, gpu, reader, "", NULL);
}

/* What a debugger would find */

static hsa_status_t print_image(hsa_executable_t, hsa_loaded_code_object_t loaded, void *) {
    static atomic_int saved;
    uint64_t base, size;
    int64_t delta;
    uint32_t uri_length;
    char uri[8192] = "", name[32];
    LOADED_INFO(LOAD_BASE, &base);
    LOADED_INFO(LOAD_SIZE, &size);
    LOADED_INFO(LOAD_DELTA, &delta);
    LOADED_INFO(URI_LENGTH, &uri_length);
    CHECK(uri_length < sizeof uri);
    LOADED_INFO(URI, uri);
    snprintf(name, sizeof name, "image-%d", saved++);
    FILE *file = fopen(name, "wb");
    CHECK(fwrite((void *)base, size, 1, file) == 1 && !fclose(file));
    printf(", \"image\": \"%s\", \"base\": %lu, \"delta\": %ld, \"uri\": \"%s\"", name, base, delta, uri);
    return HSA_STATUS_SUCCESS;
}

static hsa_status_t print_kernel(hsa_executable_t, hsa_agent_t, hsa_executable_symbol_t symbol, void *count) {
    hsa_symbol_kind_t kind;
    uint64_t descriptor;
    OK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_TYPE, &kind));
    if (kind != HSA_SYMBOL_KIND_KERNEL) return HSA_STATUS_SUCCESS;
    OK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &descriptor));
    printf("%s%lu", (*(int *)count)++ ? ", " : "", descriptor);
    return HSA_STATUS_SUCCESS;
}

static void print_contents(hsa_executable_t executable, hsa_agent_t gpu) {
    int kernel_count = 0;
    OK(loader.hsa_ven_amd_loader_executable_iterate_loaded_code_objects(executable, print_image, NULL));
    printf(", \"descriptors\": [");
    OK(hsa_executable_iterate_agent_symbols(executable, gpu, print_kernel, &kernel_count));
    printf("]");
}

/* The program */

static void load_and_report(Object object, int gpu) {
    hsa_executable_t executable;
    double start = now(CLOCK_MONOTONIC), processor_start = now(CLOCK_THREAD_CPUTIME_ID);
    hsa_code_object_reader_t reader = make_reader(object);
    OK(hsa_executable_create_alt(HSA_PROFILE_BASE, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, "", &executable));
    hsa_status_t status = load(executable, gpus[gpu], object, reader);
    if (status == HSA_STATUS_SUCCESS) OK(hsa_executable_freeze(executable, ""));
    double seconds = now(CLOCK_MONOTONIC) - start, processor_seconds = now(CLOCK_THREAD_CPUTIME_ID) - processor_start;

    flockfile(stdout);
    printf("{\"status\": %d, \"seconds\": %f, \"processor_seconds\": %f", status, seconds, processor_seconds);
    if (status == HSA_STATUS_SUCCESS && saves_images) print_contents(executable, gpus[gpu]);
    printf("}\n");
    funlockfile(stdout);
    OK(hsa_executable_destroy(executable));
    OK(hsa_code_object_reader_destroy(reader));
}

static void *load_all(void *) {
    for (char **path = paths; *path; path++) {
        Object object = {.file = open(*path, O_RDONLY)};
        object.size = lseek(object.file, 0, SEEK_END);
        object.bytes = malloc(object.size);
        CHECK(pread(object.file, object.bytes, object.size, 0) == (ssize_t)object.size);
        for (int gpu = 0; gpu < gpu_count; gpu++) load_and_report(object, gpu);
        free(object.bytes);
        close(object.file);
    }
    return NULL;
}

int main(int, char **arguments) {
    int thread_count = atoi(arguments[2]), starts = atoi(arguments[3]);
    reader_kind = arguments[1];
    paths = arguments + 4;
    saves_images = !strcmp(getenv("SAVE_IMAGES") ?: "", "1");
    while (starts--) {
        pthread_t threads[MOST_THREADS];
        gpu_count = 0;
        OK(hsa_init());
        OK(hsa_iterate_agents(note_gpu, NULL));
        OK(hsa_system_get_major_extension_table(HSA_EXTENSION_AMD_LOADER, 1, sizeof loader, &loader));
        for (int index = 0; index < thread_count; index++)
            CHECK(!pthread_create(&threads[index], NULL, load_all, NULL));
        for (int index = 0; index < thread_count; index++) pthread_join(threads[index], NULL);
        OK(hsa_shut_down());
    }
}
