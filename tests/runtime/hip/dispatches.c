/* Hands each dispatch on the pretend device to dispatches.py, in a Python that runs within the program and so can
 * view its memory. Python starts at the first dispatch, since this library is also preloaded in other programs. */
#include "device.h"

#include <hsa/hsa_ven_amd_loader.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

/* dispatches.py declares the same. */
typedef struct {
    const hsa_kernel_dispatch_packet_t *packet;
    uint64_t gpu, file, file_size, load_base, allocation_count;
    Allocation *allocations;
} Dispatch;

static hsa_ven_amd_loader_1_01_pfn_t loader;
static void *python;

#define PYTHON(type, name) ((typeof(type) *)dlsym(python, name))

static void start(void) {
    if (REAL(hsa_system_get_major_extension_table)(HSA_EXTENSION_AMD_LOADER, 1, sizeof loader, &loader))
        device_fails("the runtime has no loader extension");
    python = dlopen(PYTHON_LIBRARY, RTLD_NOW | RTLD_GLOBAL);
    if (!python) device_fails(dlerror());
    PYTHON(void(int), "Py_InitializeEx")(0);
    PYTHON(void *(void), "PyEval_SaveThread")();
}

static uint64_t ask(hsa_loaded_code_object_t object, hsa_ven_amd_loader_loaded_code_object_info_t question) {
    uint64_t answer;
    if (loader.hsa_ven_amd_loader_loaded_code_object_get_info(object, question, &answer))
        device_fails("the loader cannot describe an object");
    return answer;
}

static hsa_status_t note_if_dispatched(hsa_executable_t, hsa_loaded_code_object_t object, void *data) {
#define ASK(question) ask(object, HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_##question)
    Dispatch *dispatch = data;
    if (dispatch->packet->kernel_object - ASK(LOAD_BASE) < ASK(LOAD_SIZE)) {
        dispatch->file = ASK(CODE_OBJECT_STORAGE_MEMORY_BASE);
        dispatch->file_size = ASK(CODE_OBJECT_STORAGE_MEMORY_SIZE);
        dispatch->load_base = ASK(LOAD_DELTA);
    }
    return HSA_STATUS_SUCCESS;
}

void serve_dispatch(const hsa_kernel_dispatch_packet_t *packet, unsigned gpu) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);

    Dispatch dispatch = {.packet = packet, .gpu = gpu};
    hsa_executable_t executable;
    if (loader.hsa_ven_amd_loader_query_executable((void *)packet->kernel_object, &executable))
        device_fails("a dispatch names a kernel of no executable");
    loader.hsa_ven_amd_loader_executable_iterate_loaded_code_objects(executable, note_if_dispatched, &dispatch);
    dispatch.allocation_count = list_allocations(&dispatch.allocations);

    char call[64];
    snprintf(call, sizeof call, "import dispatches; dispatches.serve(%p)", (void *)&dispatch);
    int state = PYTHON(int(void), "PyGILState_Ensure")();
    if (PYTHON(int(const char *), "PyRun_SimpleString")(call)) device_fails("the dispatch did not finish");
    PYTHON(void(int), "PyGILState_Release")(state);
    free(dispatch.allocations);
}
