/* Gives the runtime a rewritten object in place of the program's.
 * A rewrite holds only a shared lock on its source, so the loads of several threads go on at once. */
#include "hsa_tool.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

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

int executable_destroy(Handle executable) {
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

/* Profilers read these bytes in exit handlers, so they stay. Their handles mean nothing to a later runtime. */
void forget_executables(void) {
    pthread_mutex_lock(&lock);
    for (Rewritten *object = kept; object; object = object->next) object->executable.value = UINT64_MAX;
    pthread_mutex_unlock(&lock);
}

/* Loads */

/* Gives `status`, or success if the user would rather have the original. */
static int fail(const Source *source, int status, const char *reason) {
    report_failure(source, reason ? reason : "out of memory");
    return choices.may_load_unpatched ? SUCCESS : status;
}

/* True if the output differs in nothing but its marks. Neither the loader nor the device reads those, whereas
 * debuggers and profilers find an object's file only through the program's own reader. */
static bool original_will_do(const Source *source, const Answer *answer) {
    static const char before_mark[] = ".gfx1250_revision\xa2"; /* in MessagePack, a string of two letters follows */
    const size_t length = sizeof before_mark - 1;
    const char *original = source->bytes, *output = answer->output, *end = original + source->size;
    if (answer->output_size != source->size) return false;
    for (;;) {
        const char *key = memmem(original, (size_t)(end - original), before_mark, length);
        if (!key || (size_t)(end - key) < length + 2) return !memcmp(original, output, (size_t)(end - original));
        size_t to_mark = (size_t)(key - original) + length;
        if (memcmp(original, output, to_mark) || memcmp(output + to_mark, "A0", 2)) return false;
        original += to_mark + 2, output += to_mark + 2;
    }
}

/* Takes over the answer's output. It is kept even if the load fails, which may have got part of the way. */
static Rewritten *keep_output(Answer *answer, Handle executable) {
    ReaderFromMemory *make_reader = RUNTIME(ReaderFromMemory, READER_FROM_MEMORY);
    Rewritten *object = calloc(1, sizeof *object);
    if (!object || make_reader(answer->output, answer->output_size, &object->reader) != SUCCESS) {
        free(object);
        return NULL;
    }
    object->executable = executable, object->bytes = answer->output;
    answer->output = NULL;
    keep(object);
    return object;
}

static int rewrite(const Source *source, Device device, Handle executable, Rewritten **result) {
    Answer answer =
        rewrite_with_options(source->bytes, source->size, device == A0_STRICT ? "--target gfx1250-strict" : "");
    int status = SUCCESS;
    if (answer.status != HOTSWAP_DONE) {
        bool object_is_at_fault = answer.status != HOTSWAP_OUT_OF_RESOURCES;
        status = fail(source, object_is_at_fault ? INVALID_CODE_OBJECT : OUT_OF_RESOURCES, answer.message);
    } else {
        if (answer.message) report_warning(source, answer.message);
        if (!original_will_do(source, &answer) && !(*result = keep_output(&answer, executable)))
            status = fail(source, OUT_OF_RESOURCES, "the runtime could not make a reader for the rewritten object");
    }
    answer_free(&answer);
    return status;
}

static int rewrite_for(const Source *source, Handle agent, Device device, Handle executable, Rewritten **result) {
    if (!agent.value) return fail(source, INCOMPATIBLE_ARGUMENTS, "the load names no agent, and one may be A0");
    if (device == UNKNOWN)
        return fail(source, INVALID_AGENT, "the agent's stepping cannot be read; set HOTSWAP_STEPPING to a0 or b0");
    return rewrite(source, device, executable, result);
}

/* On success, `*result` is what to load, or is left null if that is the original. */
static int prepare(Source *source, Handle executable, Handle agent, Rewritten **result) {
    if (source && !source_is_gfx1250(source)) return SUCCESS;
    Device device = agent.value ? device_of(agent) : may_reach_a0() ? UNKNOWN : OTHER;
    if (device == OTHER) return SUCCESS;
    if (!source) return fail(source, INVALID_READER, "its reader is unknown, or its bytes could not be read");
    int was_cancellable; /* a thread that ended here would keep the lock */
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &was_cancellable);
    pthread_rwlock_rdlock(&source->lock);
    int status = rewrite_for(source, agent, device, executable, result);
    pthread_rwlock_unlock(&source->lock);
    pthread_setcancelstate(was_cancellable, NULL);
    return status;
}

int load_for_agent(Handle executable, Handle agent, Handle reader, const char *options, Handle *loaded) {
    Source *source = readers_find(reader);
    Rewritten *object = NULL;
    int status = prepare(source, executable, agent, &object);
    source_release(source);
    if (status != SUCCESS) return status;
    if (object) reader = object->reader;
    return RUNTIME(LoadForAgent, LOAD_AGENT_CODE_OBJECT)(executable, agent, reader, options, loaded);
}

int load_for_program(Handle executable, Handle reader, const char *options, Handle *loaded) {
    Source *source = readers_find(reader);
    Rewritten *never = NULL;
    int status = prepare(source, executable, (Handle){0}, &never);
    source_release(source);
    if (status != SUCCESS) return status;
    return RUNTIME(LoadForProgram, LOAD_PROGRAM_CODE_OBJECT)(executable, reader, options, loaded);
}

/* The deprecated way, in which the handle of a code object is the address of its ELF image. */
int load_image(Handle executable, Handle agent, Handle image, const char *options) {
    if (!image.value) return INVALID_CODE_OBJECT;
    Source *source = source_from_image((const void *)(uintptr_t)image.value);
    Rewritten *object = NULL;
    int status = prepare(source, executable, agent, &object);
    source_release(source);
    if (status != SUCCESS) return status;
    if (object) image.value = (uintptr_t)object->bytes;
    return RUNTIME(LoadImage, LOAD_CODE_OBJECT)(executable, agent, image, options);
}
