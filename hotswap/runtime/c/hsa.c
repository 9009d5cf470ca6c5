/* The HSA tool: ROCr calls OnLoad for each library in HSA_TOOLS_LIB, which may then replace entries of its table. */
#include "hsa_readers.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define BAD_USAGE 2

typedef int GetExtensionTable(uint16_t extension, uint16_t major, uint16_t minor, void *table);
typedef int GetMajorExtensionTable(uint16_t extension, uint16_t major, size_t size, void *table);
typedef int IterateAgents(int (*visit)(Handle agent, void *data), void *data);
typedef int AgentGetInfo(Handle agent, int attribute, void *value);
typedef int Destroy(Handle handle);
typedef int ReaderFromFile(int file, Handle *reader);
typedef int ReaderFromSlice(int file, size_t offset, size_t size, Handle *reader);
typedef int ReaderFromMemory(const void *bytes, size_t size, Handle *reader);
typedef int LoadImage(Handle executable, Handle agent, Handle image, const char *options);
typedef int LoadForProgram(Handle executable, Handle reader, const char *options, Handle *loaded);
typedef int LoadForAgent(Handle executable, Handle agent, Handle reader, const char *options, Handle *loaded);

static CoreTable *table; /* null while the tool is not loaded */
static Entry runtime[ENTRIES_NEEDED], runtime_reader_from_slice;
#define RUNTIME(Type, entry) ((Type *)runtime[entry])

static enum { DETECT, ALL_A0, ALL_B0 } stepping;
static bool may_load_unpatched;

/* Agents */

typedef enum { OTHER, A0, A0_STRICT, UNKNOWN } Device;

static Device device_of(Handle agent) {
    AgentGetInfo *get_info = RUNTIME(AgentGetInfo, AGENT_GET_INFO);
    char name[AGENT_NAME_BYTES + 1] = "";
    uint32_t revision;
    if (stepping == ALL_B0) return OTHER;
    if (get_info(agent, AGENT_NAME, name) != SUCCESS) return UNKNOWN;
    name[strcspn(name, ":")] = 0;
    if (!strcmp(name, "gfx1250-strict")) return A0_STRICT;
    if (strcmp(name, "gfx1250")) return OTHER;
    if (stepping == ALL_A0) return A0;
    if (get_info(agent, AGENT_ASIC_REVISION, &revision) != SUCCESS) return UNKNOWN;
    return revision == 0 ? A0 : OTHER;
}

static int note_a0(Handle agent, void *found) {
    *(bool *)found |= device_of(agent) != OTHER;
    return SUCCESS;
}

static bool may_reach_a0(void) {
    bool found = false;
    return RUNTIME(IterateAgents, ITERATE_AGENTS)(note_a0, &found) != SUCCESS || found;
}

/* Rewritten objects. The runtime, debuggers and profilers read them for as long as their executable exists. */

typedef struct Rewritten {
    struct Rewritten *next;
    Handle executable, reader;
    void *bytes;
} Rewritten;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Rewritten *kept;

static void keep(Rewritten *object) {
    pthread_mutex_lock(&lock);
    object->next = kept;
    kept = object;
    pthread_mutex_unlock(&lock);
}

static Rewritten *take_objects_of(Handle executable) {
    Rewritten *taken = NULL;
    pthread_mutex_lock(&lock);
    for (Rewritten **place = &kept, *object; (object = *place);) {
        if (object->executable.value == executable.value)
            *place = object->next, object->next = taken, taken = object;
        else
            place = &object->next;
    }
    pthread_mutex_unlock(&lock);
    return taken;
}

static int executable_destroy(Handle executable) {
    /* Taken first: once the runtime is done, another thread may be given the same handle. */
    Rewritten *object = take_objects_of(executable);
    int status = RUNTIME(Destroy, EXECUTABLE_DESTROY)(executable);
    for (Rewritten *next; object; object = next) {
        next = object->next;
        if (status != SUCCESS) {
            keep(object);
            continue;
        }
        RUNTIME(Destroy, READER_DESTROY)(object->reader);
        free(object->bytes), free(object);
    }
    return status;
}

/* Loads */

/* Gives `status`, or success if the user would rather have the original. */
static int fail(const Source *source, int status, const char *reason) {
    char identity[128] = "", hex[2 * DIGEST_BYTES + 1];
    if (source && source->bytes) {
        uint8_t digest[DIGEST_BYTES];
        sha256(source->bytes, source->size, digest);
        to_hex(digest, hex);
        snprintf(identity, sizeof identity, " (%zu bytes, SHA-256 %.16s)", source->size, hex);
    }
    fprintf(stderr, "hotswap: %s %s%s:\n%s\n", may_load_unpatched ? "loading UNPATCHED, as asked," : "cannot load",
            source ? source->name : "an object", identity, reason ? reason : "out of memory");
    return may_load_unpatched ? SUCCESS : status;
}

static int rewrite(const Source *source, Device device, Handle executable, Rewritten **result) {
    Answer answer =
        rewrite_with_options(source->bytes, source->size, device == A0_STRICT ? "--target gfx1250-strict" : "");
    Rewritten *object = calloc(1, sizeof *object);
    int status = SUCCESS;
    if (answer.status != HOTSWAP_DONE) {
        bool object_is_at_fault = answer.status != HOTSWAP_OUT_OF_RESOURCES;
        status = fail(source, object_is_at_fault ? INVALID_CODE_OBJECT : OUT_OF_RESOURCES, answer.message);
    } else if (!object || RUNTIME(ReaderFromMemory, READER_FROM_MEMORY)(answer.output, answer.output_size,
                                                                        &object->reader) != SUCCESS) {
        status = fail(source, OUT_OF_RESOURCES, "the runtime could not make a reader for the rewritten object");
    } else {
        if (answer.message) fprintf(stderr, "hotswap: %s: warning: %s\n", source->name, answer.message);
        /* Kept even if the load then fails, since the runtime may have got part of the way. */
        object->executable = executable, object->bytes = answer.output;
        keep(*result = object);
        object = NULL, answer.output = NULL;
    }
    free(object);
    answer_free(&answer);
    return status;
}

/* On success, `*result` is what to load, or is left null if that is the original. */
static int prepare(const Source *source, Handle executable, Handle agent, Rewritten **result) {
    if (source && !source->bytes) return SUCCESS;
    Device device = agent.value ? device_of(agent) : may_reach_a0() ? UNKNOWN : OTHER;
    if (device == OTHER) return SUCCESS;
    if (!source) return fail(source, INVALID_READER, "its reader is unknown, or its bytes could not be read");
    if (!agent.value) return fail(source, INCOMPATIBLE_ARGUMENTS, "the load names no agent, and one may be A0");
    if (device == UNKNOWN)
        return fail(source, INVALID_AGENT, "the agent's stepping cannot be read; set HOTSWAP_STEPPING to a0 or b0");
    return rewrite(source, device, executable, result);
}

static int load_for_agent(Handle executable, Handle agent, Handle reader, const char *options, Handle *loaded) {
    Source *source = readers_find(reader);
    Rewritten *object = NULL;
    int status = prepare(source, executable, agent, &object);
    source_release(source);
    if (status != SUCCESS) return status;
    if (object) reader = object->reader;
    return RUNTIME(LoadForAgent, LOAD_AGENT_CODE_OBJECT)(executable, agent, reader, options, loaded);
}

static int load_for_program(Handle executable, Handle reader, const char *options, Handle *loaded) {
    Source *source = readers_find(reader);
    Rewritten *never = NULL;
    int status = prepare(source, executable, (Handle){0}, &never);
    source_release(source);
    if (status != SUCCESS) return status;
    return RUNTIME(LoadForProgram, LOAD_PROGRAM_CODE_OBJECT)(executable, reader, options, loaded);
}

/* The deprecated way, in which the handle of a code object is the address of its ELF image. */
static int load_image(Handle executable, Handle agent, Handle image, const char *options) {
    if (!image.value) return INVALID_CODE_OBJECT;
    Source *source = source_from_image((const void *)(uintptr_t)image.value);
    Rewritten *object = NULL;
    int status = prepare(source, executable, agent, &object);
    source_release(source);
    if (status != SUCCESS) return status;
    if (object) image.value = (uintptr_t)object->bytes;
    return RUNTIME(LoadImage, LOAD_CODE_OBJECT)(executable, agent, image, options);
}

/* Readers */

static int reader_from_memory(const void *bytes, size_t size, Handle *reader) {
    int status = RUNTIME(ReaderFromMemory, READER_FROM_MEMORY)(bytes, size, reader);
    if (status == SUCCESS) readers_add(*reader, source_from_memory(bytes, size));
    return status;
}

static int reader_from_file(int file, Handle *reader) {
    int status = RUNTIME(ReaderFromFile, READER_FROM_FILE)(file, reader);
    if (status == SUCCESS) readers_add(*reader, source_from_file(file, 0, WHOLE_FILE));
    return status;
}

static int reader_from_slice(int file, size_t offset, size_t size, Handle *reader) {
    Entry create = __atomic_load_n(&runtime_reader_from_slice, __ATOMIC_ACQUIRE);
    int status = ((ReaderFromSlice *)create)(file, offset, size, reader);
    if (status == SUCCESS) readers_add(*reader, source_from_file(file, offset, size));
    return status;
}

static int reader_destroy(Handle reader) {
    readers_remove(reader);
    return RUNTIME(Destroy, READER_DESTROY)(reader);
}

static void hook_loader_extension(Entry *entries) {
    Entry *entry = &entries[READER_FROM_SLICE];
    if (!*entry || *entry == (Entry)reader_from_slice) return;
    __atomic_store_n(&runtime_reader_from_slice, *entry, __ATOMIC_RELEASE);
    *entry = (Entry)reader_from_slice;
}

static int get_major_extension_table(uint16_t extension, uint16_t major, size_t size, void *entries) {
    int status = RUNTIME(GetMajorExtensionTable, GET_MAJOR_EXTENSION_TABLE)(extension, major, size, entries);
    if (status == SUCCESS && extension == LOADER_EXTENSION && major == 1 && size / sizeof(Entry) > READER_FROM_SLICE)
        hook_loader_extension(entries);
    return status;
}

static int get_extension_table(uint16_t extension, uint16_t major, uint16_t minor, void *entries) {
    int status = RUNTIME(GetExtensionTable, GET_EXTENSION_TABLE)(extension, major, minor, entries);
    if (status == SUCCESS && extension == LOADER_EXTENSION && major == 1 && minor >= READER_FROM_SLICE_MINOR)
        hook_loader_extension(entries);
    return status;
}

/* The tool */

static const Entry hooks[ENTRIES_NEEDED] = {
    [GET_EXTENSION_TABLE] = (Entry)get_extension_table,
    [GET_MAJOR_EXTENSION_TABLE] = (Entry)get_major_extension_table,
    [READER_FROM_FILE] = (Entry)reader_from_file,
    [READER_FROM_MEMORY] = (Entry)reader_from_memory,
    [READER_DESTROY] = (Entry)reader_destroy,
    [LOAD_CODE_OBJECT] = (Entry)load_image,
    [LOAD_PROGRAM_CODE_OBJECT] = (Entry)load_for_program,
    [LOAD_AGENT_CODE_OBJECT] = (Entry)load_for_agent,
    [EXECUTABLE_DESTROY] = (Entry)executable_destroy,
};

static bool is_known(const RootTable *root) {
    if (!root || root->version.major > NEWEST_ROOT_MAJOR || root->version.size < sizeof *root || !root->core)
        return false;
    TableVersion core = root->core->version;
    return core.major && core.major <= NEWEST_CORE_MAJOR && core.size >= sizeof(CoreTable) + sizeof runtime;
}

/* The runtime carries on without a tool that fails, and would then load unpatched code. */
static bool give_up(const char *reason) {
    fprintf(stderr, "hotswap: %s, so nothing can be rewritten\n", reason);
    if (!may_load_unpatched) _Exit(BAD_USAGE);
    return false;
}

EXPORTED bool OnLoad(RootTable *root, uint64_t version, uint64_t failed_count, const char *const *failed_names) {
    (void)version, (void)failed_count, (void)failed_names;
    if (table) return true; /* named twice in HSA_TOOLS_LIB */
    const char *allow = secure_getenv("HOTSWAP_ALLOW_UNPATCHED"), *chosen = secure_getenv("HOTSWAP_STEPPING");
    may_load_unpatched = allow && !strcmp(allow, "1");
    if (!chosen || !*chosen || !strcasecmp(chosen, "auto")) stepping = DETECT;
    else if (!strcasecmp(chosen, "A0")) stepping = ALL_A0;
    else if (!strcasecmp(chosen, "B0")) stepping = ALL_B0;
    else return give_up("HOTSWAP_STEPPING is not a0, b0 or auto");
    if (!is_known(root)) return give_up("this runtime's API table has an unknown version or size");
    settings(); /* now, so that a later change of the environment has no effect */

    table = root->core;
    for (size_t entry = 0; entry < ENTRIES_NEEDED; entry++) {
        if (table->entries[entry] != hooks[entry]) runtime[entry] = table->entries[entry];
        if (hooks[entry]) table->entries[entry] = hooks[entry];
    }
    return true;
}

EXPORTED void OnUnload(void) {
    for (size_t entry = 0; table && entry < ENTRIES_NEEDED; entry++)
        if (hooks[entry] && table->entries[entry] == hooks[entry]) table->entries[entry] = runtime[entry];
    table = NULL;
    readers_clear();
    /* Profilers read these bytes in exit handlers, so they stay. Their handles mean nothing to a later runtime. */
    pthread_mutex_lock(&lock);
    for (Rewritten *object = kept; object; object = object->next) object->executable.value = UINT64_MAX;
    pthread_mutex_unlock(&lock);
}
