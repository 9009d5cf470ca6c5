// Compiles only if the hook's own description of the API table agrees with the real headers.
#include <hsa_api_trace.h>
#include <hsa_ven_amd_loader.h>

#include "hsa_table.h"

#define PLACE(entry, name) \
    static_assert(offsetof(CoreApiTable, hsa_##name##_fn) == offsetof(CoreTable, entries) + entry * sizeof(Entry))
#define SAME(ours, theirs) static_assert(long(ours) == long(theirs))
#define SLICE hsa_ven_amd_loader_code_object_reader_create_from_file_with_offset_size

PLACE(GET_EXTENSION_TABLE, system_get_extension_table);
PLACE(ITERATE_AGENTS, iterate_agents);
PLACE(AGENT_GET_INFO, agent_get_info);
PLACE(EXECUTABLE_DESTROY, executable_destroy);
PLACE(LOAD_CODE_OBJECT, executable_load_code_object);
PLACE(GET_MAJOR_EXTENSION_TABLE, system_get_major_extension_table);
PLACE(READER_FROM_FILE, code_object_reader_create_from_file);
PLACE(READER_FROM_MEMORY, code_object_reader_create_from_memory);
PLACE(READER_DESTROY, code_object_reader_destroy);
PLACE(LOAD_PROGRAM_CODE_OBJECT, executable_load_program_code_object);
PLACE(LOAD_AGENT_CODE_OBJECT, executable_load_agent_code_object);
SAME(offsetof(RootTable, core), offsetof(HsaApiTable, core_));
SAME(offsetof(TableVersion, size), offsetof(ApiTableVersion, minor_id));
SAME(READER_FROM_SLICE * sizeof(Entry), offsetof(hsa_ven_amd_loader_1_02_pfn_t, SLICE));
SAME(READER_FROM_SLICE * sizeof(Entry), sizeof(hsa_ven_amd_loader_1_01_pfn_t));
SAME(LOADER_EXTENSION, HSA_EXTENSION_AMD_LOADER);
SAME(AGENT_NAME, HSA_AGENT_INFO_NAME);
SAME(AGENT_ASIC_REVISION, HSA_AMD_AGENT_INFO_ASIC_REVISION);
SAME(SUCCESS, HSA_STATUS_SUCCESS);
SAME(INVALID_AGENT, HSA_STATUS_ERROR_INVALID_AGENT);
SAME(OUT_OF_RESOURCES, HSA_STATUS_ERROR_OUT_OF_RESOURCES);
SAME(INCOMPATIBLE_ARGUMENTS, HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS);
SAME(INVALID_CODE_OBJECT, HSA_STATUS_ERROR_INVALID_CODE_OBJECT);
SAME(INVALID_READER, HSA_STATUS_ERROR_INVALID_CODE_OBJECT_READER);
SAME(sizeof(Handle), sizeof(hsa_code_object_reader_t));
