/* What each of the runtime's code object readers holds, since a reader itself is opaque. */
#include "hsa_tool.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Source *sources;
static Entry runtime_reader_from_slice;

static Source **place_of(Handle reader) {
    Source **place = &sources;
    while (*place && (*place)->reader.value != reader.value) place = &(*place)->next;
    return place;
}

/* Takes over `source`, which may be null. */
static void readers_add(Handle reader, Source *source) {
    if (!source) return;
    pthread_mutex_lock(&lock);
    source->reader = reader, source->next = sources;
    sources = source;
    pthread_mutex_unlock(&lock);
}

Source *readers_find(Handle reader) {
    pthread_mutex_lock(&lock);
    Source *source = *place_of(reader);
    if (source) __atomic_add_fetch(&source->users, 1, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&lock);
    return source;
}

static void readers_remove(Handle reader) {
    pthread_mutex_lock(&lock);
    Source **place = place_of(reader), *source = *place;
    if (source) *place = source->next;
    pthread_mutex_unlock(&lock);
    source_disown(source);
}

void readers_clear(void) {
    pthread_mutex_lock(&lock);
    Source *source = sources;
    sources = NULL;
    pthread_mutex_unlock(&lock);
    for (Source *next; source; source = next) {
        next = source->next;
        source_disown(source);
    }
}

/* Hooks */

int reader_from_memory(const void *bytes, size_t size, Handle *reader) {
    int status = RUNTIME(ReaderFromMemory, READER_FROM_MEMORY)(bytes, size, reader);
    if (status == SUCCESS) readers_add(*reader, source_from_memory(bytes, size));
    return status;
}

int reader_from_file(int file, Handle *reader) {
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

int reader_destroy(Handle reader) {
    readers_remove(reader);
    return RUNTIME(Destroy, READER_DESTROY)(reader);
}

static void hook_loader_extension(Entry *entries) {
    Entry *entry = &entries[READER_FROM_SLICE];
    if (!*entry || *entry == (Entry)reader_from_slice) return;
    __atomic_store_n(&runtime_reader_from_slice, *entry, __ATOMIC_RELEASE);
    *entry = (Entry)reader_from_slice;
}

int get_major_extension_table(uint16_t extension, uint16_t major, size_t size, void *entries) {
    int status = RUNTIME(GetMajorExtensionTable, GET_MAJOR_EXTENSION_TABLE)(extension, major, size, entries);
    if (status == SUCCESS && extension == LOADER_EXTENSION && major == 1 && size / sizeof(Entry) > READER_FROM_SLICE)
        hook_loader_extension(entries);
    return status;
}

int get_extension_table(uint16_t extension, uint16_t major, uint16_t minor, void *entries) {
    int status = RUNTIME(GetExtensionTable, GET_EXTENSION_TABLE)(extension, major, minor, entries);
    if (status == SUCCESS && extension == LOADER_EXTENSION && major == 1 && minor >= READER_FROM_SLICE_MINOR)
        hook_loader_extension(entries);
    return status;
}
