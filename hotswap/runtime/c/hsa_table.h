/* The little of ROCr's interface that the hook uses, so that it builds without ROCm.
 * tests/runtime/hsa_layout.cpp holds every number here against the real headers. */
#ifndef HOTSWAP_HSA_TABLE_H
#define HOTSWAP_HSA_TABLE_H

#include <stdint.h>

typedef struct {
    uint32_t major, size, step, reserved;
} TableVersion;

typedef void (*Entry)(void);

typedef struct {
    TableVersion version;
    Entry entries[];
} CoreTable;

typedef struct {
    TableVersion version;
    CoreTable *core;
} RootTable;

/* Places in the core table. */
enum {
    GET_EXTENSION_TABLE = 4,
    ITERATE_AGENTS = 5,
    AGENT_GET_INFO = 6,
    EXECUTABLE_DESTROY = 84,
    LOAD_CODE_OBJECT = 85,
    GET_MAJOR_EXTENSION_TABLE = 98,
    READER_FROM_FILE = 115,
    READER_FROM_MEMORY = 116,
    READER_DESTROY = 117,
    LOAD_PROGRAM_CODE_OBJECT = 119,
    LOAD_AGENT_CODE_OBJECT = 120,
    ENTRIES_NEEDED
};

enum { NEWEST_ROOT_MAJOR = 3, NEWEST_CORE_MAJOR = 2 };
/* The AMD loader extension, and the place and first minor version of its reader for a slice of a file. */
enum { LOADER_EXTENSION = 0x201, READER_FROM_SLICE = 5, READER_FROM_SLICE_MINOR = 2 };
enum { AGENT_NAME = 0, AGENT_NAME_BYTES = 64, AGENT_ASIC_REVISION = 0xA012 };

enum {
    SUCCESS = 0,
    INVALID_AGENT = 0x1004,
    OUT_OF_RESOURCES = 0x1008,
    INCOMPATIBLE_ARGUMENTS = 0x100D,
    INVALID_CODE_OBJECT = 0x1010,
    INVALID_READER = 0x1021
};

/* An agent, executable, reader or code object. */
typedef struct {
    uint64_t value;
} Handle;

#endif
