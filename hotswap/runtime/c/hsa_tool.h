/* What the files of the HSA tool share. */
#ifndef HOTSWAP_HSA_TOOL_H
#define HOTSWAP_HSA_TOOL_H

#include "internal.h"

#include "hsa_table.h"

#include <pthread.h>

/* The types of the table's entries. A hook is declared with the type of the entry that it replaces. */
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

/* hsa.c */
typedef struct {
    enum { DETECT, ALL_A0, ALL_B0 } stepping;
    bool may_load_unpatched, reports_b0;
} Choices;

extern Choices choices;
/* The entries as they were before the tool replaced them. */
extern Entry runtime[ENTRIES_NEEDED];
#define RUNTIME(Type, entry) ((Type *)runtime[entry])

/* hsa_agents.c */
typedef enum { OTHER, A0, A0_STRICT, UNKNOWN } Device;

Device device_of(Handle agent);
bool may_reach_a0(void);
AgentGetInfo agent_get_info;

/* hsa_sources.c */
typedef struct Source {
    struct Source *next;
    Handle reader;
    unsigned users;
    char *path;        /* null if the program gave memory */
    size_t position;   /* the offset in that file, or the address */
    const void *bytes; /* the program's own memory, or `copy`; null for a file that is not for gfx1250 */
    size_t size;
    void *copy;
    pthread_rwlock_t lock; /* shared by those who read `bytes` */
} Source;

#define WHOLE_FILE SIZE_MAX

/* Each gives null if the bytes cannot be had. */
Source *source_from_memory(const void *bytes, size_t size);
Source *source_from_file(int file, size_t offset, size_t size);
Source *source_from_image(const void *image); /* as large as its ELF headers say */
bool source_is_gfx1250(Source *source);
void source_release(Source *source);
/* Releases it as its reader goes, after which the program may free its memory. */
void source_disown(Source *source);

/* hsa_readers.c. The result, if any, outlasts the reader until it is released. */
Source *readers_find(Handle reader);
void readers_clear(void);
ReaderFromMemory reader_from_memory;
ReaderFromFile reader_from_file;
Destroy reader_destroy;
GetExtensionTable get_extension_table;
GetMajorExtensionTable get_major_extension_table;

/* hsa_loads.c */
LoadForAgent load_for_agent;
LoadForProgram load_for_program;
LoadImage load_image;
Destroy executable_destroy;
void forget_executables(void);

/* hsa_reports.c. The source of a failure may be null. */
void report_warning(const Source *source, const char *warning);
void report_failure(const Source *source, const char *reason);

#endif
