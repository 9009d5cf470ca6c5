/* Which agents are A0, and what the program is told of them. The tool itself always asks the runtime. */
#include "hsa_tool.h"

#include <string.h>

enum { A0_REVISION = 0, B0_REVISION = 1 };

/* A0 stands here for any gfx1250, since that name does not tell the steppings apart. */
static Device device_by_name(Handle agent) {
    char name[AGENT_NAME_BYTES + 1] = "";
    if (RUNTIME(AgentGetInfo, AGENT_GET_INFO)(agent, AGENT_NAME, name) != SUCCESS) return UNKNOWN;
    name[strcspn(name, ":")] = 0;
    if (!strcmp(name, "gfx1250-strict")) return A0_STRICT;
    return strcmp(name, "gfx1250") ? OTHER : A0;
}

Device device_of(Handle agent) {
    if (choices.stepping == ALL_B0) return OTHER;
    Device named = device_by_name(agent);
    if (named != A0 || choices.stepping == ALL_A0) return named;
    uint32_t revision;
    if (RUNTIME(AgentGetInfo, AGENT_GET_INFO)(agent, AGENT_ASIC_REVISION, &revision) != SUCCESS) return UNKNOWN;
    return revision == A0_REVISION ? A0 : OTHER;
}

static int note_a0(Handle agent, void *found) {
    *(bool *)found |= device_of(agent) != OTHER;
    return SUCCESS;
}

bool may_reach_a0(void) {
    bool found = false;
    return RUNTIME(IterateAgents, ITERATE_AGENTS)(note_a0, &found) != SUCCESS || found;
}

/* This query is the runtime's only way to give the revision. HIP's device properties and rocminfo pass it on. */
int agent_get_info(Handle agent, int attribute, void *value) {
    int status = RUNTIME(AgentGetInfo, AGENT_GET_INFO)(agent, attribute, value);
    if (!choices.reports_b0 || attribute != AGENT_ASIC_REVISION || status != SUCCESS) return status;
    uint32_t *revision = value;
    Device named = device_by_name(agent);
    if (*revision == A0_REVISION && (named == A0 || named == A0_STRICT)) *revision = B0_REVISION;
    return status;
}
