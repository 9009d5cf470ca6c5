/* Runs the rewriter in a process of its own (worker.py), which stays for later misses.
 *
 * They talk over a socket, whose closing ends the worker, so it cannot outlive its host. One request is under way
 * at a time. The worker first sends its manifest, as the message of an answer.
 */
#include "internal.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    pid_t pid;
    int socket;
    char *manifest;
    struct stat identity; /* of the socket */
} worker = {.socket = -1};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Returns 0, or why not. It neither raises SIGPIPE nor waits past the deadline. */
static int transfer(void *buffer, size_t size, bool is_sending, double deadline) {
    for (size_t done = 0; done < size;) {
        char *at = (char *)buffer + done;
        ssize_t count = is_sending ? send(worker.socket, at, size - done, MSG_NOSIGNAL | MSG_DONTWAIT)
                                   : recv(worker.socket, at, size - done, MSG_DONTWAIT);
        if (count > 0) {
            done += (size_t)count;
            continue;
        }
        if (count == 0 || (errno != EAGAIN && errno != EINTR)) return EPIPE;
        if (now() > deadline) return ETIMEDOUT;
        poll(&(struct pollfd){worker.socket, is_sending ? POLLOUT : POLLIN, 0}, 1, 100);
    }
    return 0;
}

static int receive(Answer *answer, double deadline) {
    AnswerHeader header;
    int error = transfer(&header, sizeof header, false, deadline);
    if (error) return error;
    if (header.status > HOTSWAP_OUT_OF_RESOURCES) return EPIPE;
    if (!answer_allocate(answer, &header)) return ENOMEM;
    error = transfer(answer->output, answer->output_size, false, deadline);
    if (!error) error = transfer(answer->message, header.message_size, false, deadline);
    if (error) answer_free(answer);
    return error;
}

/* A host may close every descriptor, as daemons do, and the number may then go to a file of its own. */
static bool has_socket(void) {
    struct stat found;
    return !fstat(worker.socket, &found) && found.st_dev == worker.identity.st_dev &&
           found.st_ino == worker.identity.st_ino;
}

static void forget(void) {
    if (has_socket()) close(worker.socket);
    free(worker.manifest);
    worker.pid = 0, worker.socket = -1, worker.manifest = NULL;
}

static void stop(void) {
    /* The host may have reaped it, and the number may since have gone to another process. */
    if (worker.pid && waitpid(worker.pid, NULL, WNOHANG) == 0) {
        kill(worker.pid, SIGKILL);
        while (waitpid(worker.pid, NULL, 0) < 0 && errno == EINTR) continue;
    }
    forget();
}

/* A child of fork has none of the other threads, and must not share the parent's worker. */
static void after_fork(void) {
    pthread_mutex_init(&lock, NULL);
    worker.manifest = NULL;
    forget();
}

__attribute__((constructor)) static void on_load(void) { pthread_atfork(NULL, NULL, after_fork); }

__attribute__((destructor)) static void on_exit_or_unload(void) {
    if (pthread_mutex_trylock(&lock)) return;
    stop();
    pthread_mutex_unlock(&lock);
}

static int spawn(int socket) {
    const Settings *set = settings();
    char *script = formatted("%s/worker.py", set->home);
    if (!script) return ENOMEM;
    /* -E and -P: the host may be another Python, with a path of its own. */
    char *arguments[] = {set->python, "-E", "-P", script, set->python, set->cache ? set->cache : "", NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setpgroup(&attributes, 0); /* a Ctrl-C is for the host to handle */
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);
    int error = posix_spawn(&worker.pid, set->python, &actions, &attributes, arguments, set->environment);
    if (error) worker.pid = 0;
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    free(script);
    return error;
}

/* A worker that cannot serve says why in `greeting`. */
static int start(Answer *greeting, double deadline) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) return errno;
    /* If the host has closed a standard stream, what it prints must not end up in a request. */
    worker.socket = fcntl(ends[0], F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    int error = worker.socket < 0 || fstat(worker.socket, &worker.identity) ? errno : 0;
    close(ends[0]);
    if (!error) error = spawn(ends[1]);
    close(ends[1]);
    if (!error) error = receive(greeting, deadline);
    if (!error && greeting->status == HOTSWAP_DONE) {
        worker.manifest = greeting->message;
        free(greeting->output);
        *greeting = (Answer){0};
    }
    return error;
}

static int ask(const void *input, size_t size, const char *options, Answer *answer) {
    double deadline = now() + settings()->timeout_seconds;
    int error = worker.manifest ? 0 : start(answer, deadline);
    if (error || !worker.manifest) return error;
    uint64_t sizes[2] = {strlen(options), size};
    error = transfer(sizes, sizeof sizes, true, deadline);
    if (!error) error = transfer((void *)options, strlen(options), true, deadline);
    if (!error) error = transfer((void *)input, size, true, deadline);
    return error ? error : receive(answer, deadline);
}

static char *explain(int error) {
    const Settings *set = settings();
    char buffer[128];
    if (error == ETIMEDOUT)
        return formatted("the rewriter gave no answer in %g seconds (HOTSWAP_TIMEOUT)", set->timeout_seconds);
    if (error == EPIPE) return formatted("the rewriter's process, run by %s, died", set->python);
    return formatted("cannot run the rewriter with %s: %s", set->python, strerror_r(error, buffer, sizeof buffer));
}

Answer worker_rewrite(const void *input, size_t size, const char *options) {
    Answer answer = {0};
    uint8_t build[DIGEST_BYTES];
    int was_cancellable;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &was_cancellable);
    pthread_mutex_lock(&lock);
    if (worker.manifest && !(has_socket() && manifest_is_current(worker.manifest, build))) stop();
    bool was_waiting = worker.manifest;
    int error = ask(input, size, options, &answer);
    if (error == EPIPE && was_waiting) { /* an idle worker leaves after a while */
        stop();
        error = ask(input, size, options, &answer);
    }
    if (error || answer.status == HOTSWAP_OUT_OF_RESOURCES || !worker.manifest) stop();
    pthread_mutex_unlock(&lock);
    pthread_setcancelstate(was_cancellable, NULL);
    return error ? (Answer){HOTSWAP_OUT_OF_RESOURCES, NULL, 0, explain(error)} : answer;
}
