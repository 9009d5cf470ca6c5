// An HSA tool that wraps two of the entries which ours does, as a profiler would, and says what passes through.
#include <hsa_api_trace.h>
#include <stdio.h>

static CoreApiTable next;

extern "C" bool OnLoad(HsaApiTable *table, uint64_t, uint64_t, const char *const *) {
    next = *table->core_;
    table->core_->hsa_code_object_reader_create_from_memory_fn = [](const void *bytes, size_t size, auto reader) {
        fprintf(stderr, "reader of %zu bytes\n", size);
        return next.hsa_code_object_reader_create_from_memory_fn(bytes, size, reader);
    };
    table->core_->hsa_executable_load_agent_code_object_fn = [](auto... arguments) {
        fputs("load\n", stderr);
        return next.hsa_executable_load_agent_code_object_fn(arguments...);
    };
    return true;
}
