/* Where this installation is, and what the environment asks for. */
#include "internal.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_TIMEOUT_SECONDS 300

static Settings the_settings;
static char *library_path;

char *formatted(const char *format, ...) {
    va_list arguments;
    char *text;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return length < 0 ? NULL : text;
}

/* At load time, since the path may be relative and the host may change directory. */
__attribute__((constructor)) static void locate_library(void) {
    Dl_info library;
    if (dladdr(&the_settings, &library)) library_path = realpath(library.dli_fname, NULL);
}

static const char *variable(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

static char *if_executable(char *path) {
    if (path && access(path, X_OK) == 0) return path;
    free(path);
    return NULL;
}

/* A wheel may be built anywhere, so where the library lies says more than which Python built it. */
static char *find_python(const char *home) {
    if (variable("HOTSWAP_PYTHON")) return strdup(variable("HOTSWAP_PYTHON"));
    char *found = NULL, version[32] = "";
    for (const char *at = home; (at = strstr(at, "/lib")); at++) {
        const char *name = strchr(at + 1, '/');
        if (!name || strncmp(name, "/python3", 8) || sscanf(name, "/%31[^/]", version) != 1) continue;
        free(found);
        found = if_executable(formatted("%.*s/bin/%s", (int)(at - home), home, version));
    }
#ifdef HOTSWAP_BUILD_PYTHON
    if (!found) found = if_executable(strdup(HOTSWAP_BUILD_PYTHON));
#endif
    /* uv builds an editable install with a Python that it then deletes, and keeps the real one in the checkout. */
    if (!found) found = if_executable(formatted("%s/../../.venv/bin/python", home));
    return found || !*version ? found : if_executable(formatted("/usr/bin/%s", version));
}

/* The host may change directory later. */
static char *absolute(const char *path) {
    if (*path == '/') return strdup(path);
    char *current = getcwd(NULL, 0), *whole = current ? formatted("%s/%s", current, path) : NULL;
    free(current);
    return whole;
}

/* The same choice is made in cache.py. */
static char *find_cache(void) {
    const char *chosen = variable("HOTSWAP_CACHE_DIR"), *caches = variable("XDG_CACHE_HOME");
    if (chosen) return absolute(chosen);
    if (caches && *caches == '/') return formatted("%s/hotswap", caches);
    return variable("HOME") ? formatted("%s/.cache/hotswap", variable("HOME")) : NULL;
}

/* What is injected into the host, such as a sanitizer or a profiler, is not meant for the worker. */
static char **copy_environment(void) {
    size_t count = 0, kept = 0;
    while (environ && environ[count]) count++;
    char **copy = calloc(count + 1, sizeof *copy);
    for (size_t entry = 0; copy && entry < count; entry++)
        if (strncmp(environ[entry], "LD_PRELOAD=", 11) && (copy[kept] = strdup(environ[entry]))) kept++;
    return copy;
}

static void read_settings(void) {
    const char *timeout = variable("HOTSWAP_TIMEOUT"), *options = variable("HOTSWAP_OPTIONS");
    Settings *read = &the_settings;
    read->timeout_seconds = timeout && atof(timeout) > 0 ? atof(timeout) : DEFAULT_TIMEOUT_SECONDS;
    read->options = strdup(options ? options : "");
    read->environment = copy_environment();
    read->cache = find_cache();
    if (variable("HOTSWAP_SAVE_FAILED")) read->failed_objects = absolute(variable("HOTSWAP_SAVE_FAILED"));
    if (library_path && read->options && read->environment)
        read->home = strndup(library_path, (size_t)(strrchr(library_path, '/') - library_path));
    if (read->home) read->python = find_python(read->home);
}

const Settings *settings(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_settings);
    return &the_settings;
}
