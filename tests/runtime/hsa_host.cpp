// Plays both ROCr and a program, on either side of the real API table, whose header is C++.
//
//     hsa_host LIBRARY SCENARIO OBJECT NAME/REVISION...
//
// Loads OBJECT on each agent and prints each status. What the runtime got for agent N is written to received-N
// as late as it may be read: after the program has destroyed its reader.
#include <dlfcn.h>
#include <fcntl.h>
#include <hsa_api_trace.h>
#include <hsa_ven_amd_loader.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), abort()))
#define SLICE hsa_ven_amd_loader_code_object_reader_create_from_file_with_offset_size

struct Bytes {
    const char *start;
    size_t size;
};

static const hsa_status_t OK = HSA_STATUS_SUCCESS;
static const size_t PADDING = 100;
static HsaApiTableContainer api;
static CoreApiTable &core = api.core;
static const char *scenario;
static char **agents;
static int agent_count, live_readers;
static Bytes received[8];
static char *object;
static hsa_code_object_reader_t reader;

static bool is(const char *name) { return !strcmp(scenario, name); }

static hsa_status_t from_memory(const void *start, size_t size, hsa_code_object_reader_t *made) {
    made->handle = (uint64_t) new Bytes{(const char *)start, size};
    live_readers++;
    return OK;
}

static hsa_status_t from_slice(hsa_file_t file, size_t offset, size_t size, hsa_code_object_reader_t *made) {
    return from_memory((char *)mmap(NULL, offset + size, PROT_READ, MAP_PRIVATE, file, 0) + offset, size, made);
}

static hsa_status_t destroy_reader(hsa_code_object_reader_t gone) {
    delete (Bytes *)gone.handle;
    live_readers--;
    return OK;
}

static hsa_status_t get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void *value) {
    // The hook calls this in the middle of a load.
    if (is("destroyed") && object) {
        CHECK(core.hsa_code_object_reader_destroy_fn(reader) == OK);
        free(object);
        object = NULL;
    }
    const char *text = agents[agent.handle - 1];
    if (attribute == HSA_AGENT_INFO_NAME) return sscanf(text, "%63[^/]", (char *)value), OK;
    CHECK(int(attribute) == int(HSA_AMD_AGENT_INFO_ASIC_REVISION));
    return sscanf(text, "%*[^/]/%u", (uint32_t *)value) == 1 ? OK : HSA_STATUS_ERROR_INVALID_ARGUMENT;
}

static hsa_status_t extension_table(uint16_t, uint16_t, size_t size, void *table) {
    hsa_ven_amd_loader_1_03_pfn_t loader = {};
    loader.SLICE = from_slice;
    memcpy(table, &loader, size);
    return OK;
}

static void fill_table() {
    core.hsa_agent_get_info_fn = get_info;
    core.hsa_iterate_agents_fn = [](hsa_status_t (*visit)(hsa_agent_t, void *), void *data) {
        for (int agent = 1; agent <= agent_count; agent++) visit({uint64_t(agent)}, data);
        return OK;
    };
    core.hsa_system_get_major_extension_table_fn = extension_table;
    core.hsa_code_object_reader_create_from_memory_fn = from_memory;
    core.hsa_code_object_reader_create_from_file_fn = [](hsa_file_t file, hsa_code_object_reader_t *made) {
        return from_slice(file, 0, lseek(file, 0, SEEK_END), made);
    };
    core.hsa_code_object_reader_destroy_fn = destroy_reader;
    core.hsa_executable_destroy_fn = [](hsa_executable_t) { return OK; };
    core.hsa_executable_load_agent_code_object_fn = [](hsa_executable_t, hsa_agent_t agent,
                                                       hsa_code_object_reader_t from, const char *,
                                                       hsa_loaded_code_object_t *) {
        return received[agent.handle - 1] = *(Bytes *)from.handle, OK;
    };
    core.hsa_executable_load_program_code_object_fn = [](hsa_executable_t, hsa_code_object_reader_t from,
                                                         const char *, hsa_loaded_code_object_t *) {
        return received[0] = *(Bytes *)from.handle, OK;
    };
    core.hsa_executable_load_code_object_fn = [](hsa_executable_t, hsa_agent_t agent, hsa_code_object_t image,
                                                 const char *) {
        // As in ROCr, the image ends with its section headers.
        const char *start = (const char *)image.handle;
        size_t size = *(const uint64_t *)(start + 40) + 64 * *(const uint16_t *)(start + 60);
        return received[agent.handle - 1] = {start, size}, OK;
    };
}

static hsa_status_t make_reader(const char *path) {
    int file = open(path, O_RDONLY);
    size_t size = lseek(file, 0, SEEK_END);
    object = (char *)malloc(size);
    CHECK(pread(file, object, size, 0) == ssize_t(size));
    if (is("filled-late")) memset(object, 0, size);
    hsa_ven_amd_loader_1_02_pfn_t loader;
    core.hsa_system_get_major_extension_table_fn(HSA_EXTENSION_AMD_LOADER, 1, sizeof loader, &loader);
    hsa_status_t status = is("file")     ? core.hsa_code_object_reader_create_from_file_fn(file, &reader)
                          : is("slice")  ? loader.SLICE(file, PADDING, size - 2 * PADDING, &reader)
                          : is("unseen") ? from_memory(object, size, &reader)
                                         : core.hsa_code_object_reader_create_from_memory_fn(object, size, &reader);
    if (is("filled-late")) CHECK(pread(file, object, size, 0) == ssize_t(size));
    close(file);
    return status;
}

static hsa_status_t load(hsa_executable_t executable, hsa_agent_t agent) {
    if (is("program")) return core.hsa_executable_load_program_code_object_fn(executable, reader, "", NULL);
    if (is("image")) return core.hsa_executable_load_code_object_fn(executable, agent, {uint64_t(object)}, "");
    return core.hsa_executable_load_agent_code_object_fn(executable, agent, reader, "", NULL);
}

static void save_received() {
    for (int agent = 0; agent < agent_count; agent++) {
        if (!received[agent].start) continue;
        char name[32];
        snprintf(name, sizeof name, "received-%d", agent);
        FILE *file = fopen(name, "wb");
        CHECK(fwrite(received[agent].start, received[agent].size, 1, file) == 1 && !fclose(file));
    }
}

int main(int count, char **arguments) {
    scenario = arguments[2], agents = arguments + 4, agent_count = count - 4;
    void *tool = dlopen(arguments[1], RTLD_NOW);
    CHECK(tool);
    auto on_load = (bool (*)(HsaApiTable *, uint64_t, uint64_t, const char *const *))dlsym(tool, "OnLoad");
    auto on_unload = (void (*)())dlsym(tool, "OnUnload");
    fill_table();
    if (is("short-table")) core.version.minor_id = offsetof(CoreApiTable, hsa_executable_load_agent_code_object_fn);
    if (is("future-table")) core.version.major_id = 99;
    CoreApiTable expected = core;
    CHECK(on_load(&api.root, 1, 0, NULL));
    if (is("twice")) CHECK(on_load(&api.root, 1, 0, NULL));
    if (is("late-variable")) setenv("HOTSWAP_STEPPING", "B0", 1), setenv("HOTSWAP_OPTIONS", "--wrong", 1);

    hsa_executable_t executable = {1};
    CHECK(make_reader(arguments[3]) == OK);
    for (int agent = 1; agent <= agent_count; agent++) printf("%d\n", load(executable, {uint64_t(agent)}));
    if (object) CHECK(core.hsa_code_object_reader_destroy_fn(reader) == OK);
    CHECK(core.hsa_executable_destroy_fn({2}) == OK);
    if (!is("unloaded")) {
        save_received();
        CHECK(core.hsa_executable_destroy_fn(executable) == OK && live_readers == 0);
    }
    if (is("later-tool"))
        expected.hsa_executable_destroy_fn = core.hsa_executable_destroy_fn = [](hsa_executable_t) {
            return HSA_STATUS_ERROR;
        };
    on_unload();
    CHECK(!memcmp(&core, &expected, sizeof core) && !dlclose(tool));
    if (is("unloaded")) save_received();
    free(object);
}
