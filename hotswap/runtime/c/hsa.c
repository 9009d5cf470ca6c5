/* The HSA tool: ROCr calls OnLoad for each library in HSA_TOOLS_LIB, which may then replace entries of its table. */
#include "hsa_tool.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define BAD_USAGE 2

Choices choices;
Entry runtime[ENTRIES_NEEDED];
static CoreTable *table; /* null while the tool is not loaded */
static bool was_among_tools;

static const Entry hooks[ENTRIES_NEEDED] = {
    [GET_EXTENSION_TABLE] = (Entry)get_extension_table,
    [GET_MAJOR_EXTENSION_TABLE] = (Entry)get_major_extension_table,
    [AGENT_GET_INFO] = (Entry)agent_get_info,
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
    if (!choices.may_load_unpatched) _Exit(BAD_USAGE);
    return false;
}

static bool is_on(const char *variable) {
    const char *value = secure_getenv(variable);
    return value && !strcmp(value, "1");
}

static bool is_among_tools(void) {
    const char *tools = getenv("HSA_TOOLS_LIB");
    return tools && strstr(tools, "libhotswap");
}

/* At exit too, since most programs never shut the runtime down. */
__attribute__((destructor)) static void warn_if_dropped(void) {
    if (was_among_tools && !is_among_tools() && is_on("HSA_HOTSWAP_DISABLE"))
        fputs("hotswap: warning: this program took hotswap out of HSA_TOOLS_LIB and left HSA_HOTSWAP_DISABLE=1, so "
              "nothing translates for a program or a runtime that it starts after that\n",
              stderr);
    was_among_tools = false;
}

EXPORTED bool OnLoad(RootTable *root, uint64_t version, uint64_t failed_count, const char *const *failed_names) {
    (void)version, (void)failed_count, (void)failed_names;
    if (table) return true; /* named twice in HSA_TOOLS_LIB */
    choices.may_load_unpatched = is_on("HOTSWAP_ALLOW_UNPATCHED");
    choices.reports_b0 = is_on("HOTSWAP_REPORT_B0");
    const char *chosen = secure_getenv("HOTSWAP_STEPPING");
    if (!chosen || !*chosen || !strcasecmp(chosen, "auto")) choices.stepping = DETECT;
    else if (!strcasecmp(chosen, "A0")) choices.stepping = ALL_A0;
    else if (!strcasecmp(chosen, "B0")) choices.stepping = ALL_B0;
    else return give_up("HOTSWAP_STEPPING is not a0, b0 or auto");
    if (!is_known(root)) return give_up("this runtime's API table has an unknown version or size");
    settings(); /* now, so that a later change of the environment has no effect */

    was_among_tools = is_among_tools();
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
    forget_executables();
    warn_if_dropped();
}
