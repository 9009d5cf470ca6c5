/* Runs the rewriter in processes of their own (worker.py), which stay for later misses.
 *
 * Each talks to the host over a socket, whose closing ends it, so it cannot outlive its host. A worker first sends
 * its manifest, as the message of an answer, and then takes one request at a time.
 *
 * Invariant: `lock` guards only who has claimed which worker. The rest of a worker belongs to the thread that
 * claimed it, so no thread holds the lock while it waits for a process.
 */
#include "internal.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MOST_WORKERS 8 /* each holds a Python and an object's analysis in memory */

typedef struct {
    bool is_claimed;
    uint8_t input[DIGEST_BYTES]; /* that it was claimed for */
    pid_t pid;
    int socket; /* 0 if there is none */
    char *manifest;
    struct stat identity; /* of the socket */
} Worker;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static Worker workers[MOST_WORKERS];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Returns 0, or why not. It neither raises SIGPIPE nor waits past the deadline. */
static int transfer(Worker *worker, void *buffer, size_t size, bool is_sending, double deadline) {
    for (size_t done = 0; done < size;) {
        char *at = (char *)buffer + done;
        ssize_t count = is_sending ? send(worker->socket, at, size - done, MSG_NOSIGNAL | MSG_DONTWAIT)
                                   : recv(worker->socket, at, size - done, MSG_DONTWAIT);
        if (count > 0) {
            done += (size_t)count;
            continue;
        }
        if (count == 0 || (errno != EAGAIN && errno != EINTR)) return EPIPE;
        if (now() > deadline) return ETIMEDOUT;
        poll(&(struct pollfd){worker->socket, is_sending ? POLLOUT : POLLIN, 0}, 1, 100);
    }
    return 0;
}

static int receive(Worker *worker, Answer *answer, double deadline) {
    AnswerHeader header;
    int error = transfer(worker, &header, sizeof header, false, deadline);
    if (error) return error;
    if (header.status > HOTSWAP_OUT_OF_RESOURCES) return EPIPE;
    if (!answer_allocate(answer, &header)) return ENOMEM;
    error = transfer(worker, answer->output, answer->output_size, false, deadline);
    if (!error) error = transfer(worker, answer->message, header.message_size, false, deadline);
    if (error) answer_free(answer);
    return error;
}

/* A host may close every descriptor, as daemons do, and the number may then go to a file of its own. */
static bool has_socket(Worker *worker) {
    struct stat found;
    return worker->socket && !fstat(worker->socket, &found) && found.st_dev == worker->identity.st_dev &&
           found.st_ino == worker->identity.st_ino;
}

static void forget(Worker *worker) {
    if (has_socket(worker)) close(worker->socket);
    free(worker->manifest);
    worker->pid = 0, worker->socket = 0, worker->manifest = NULL;
}

static void stop(Worker *worker) {
    /* The host may have reaped it, and the number may since have gone to another process. */
    if (worker->pid && waitpid(worker->pid, NULL, WNOHANG) == 0) {
        kill(worker->pid, SIGKILL);
        while (waitpid(worker->pid, NULL, 0) < 0 && errno == EINTR) continue;
    }
    forget(worker);
}

/* A child of fork has none of the other threads, and must not share the parent's workers. */
static void after_fork(void) {
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&released, NULL);
    for (Worker *worker = workers; worker < workers + MOST_WORKERS; worker++) {
        worker->is_claimed = false, worker->manifest = NULL;
        forget(worker);
    }
}

__attribute__((constructor)) static void on_load(void) { pthread_atfork(NULL, NULL, after_fork); }

__attribute__((destructor)) static void on_exit_or_unload(void) {
    if (pthread_mutex_trylock(&lock)) return;
    for (Worker *worker = workers; worker < workers + MOST_WORKERS; worker++)
        if (!worker->is_claimed) stop(worker);
    pthread_mutex_unlock(&lock);
}

static int spawn(Worker *worker, int socket) {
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
    int error = posix_spawn(&worker->pid, set->python, &actions, &attributes, arguments, set->environment);
    if (error) worker->pid = 0;
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    free(script);
    return error;
}

/* A worker that cannot serve says why in `greeting`. */
static int start(Worker *worker, Answer *greeting, double deadline) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) return errno;
    /* If the host has closed a standard stream, what it prints must not end up in a request. */
    worker->socket = fcntl(ends[0], F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    int error = worker->socket < 0 || fstat(worker->socket, &worker->identity) ? errno : 0;
    close(ends[0]);
    if (!error) error = spawn(worker, ends[1]);
    close(ends[1]);
    if (!error) error = receive(worker, greeting, deadline);
    if (!error && greeting->status == HOTSWAP_DONE) {
        worker->manifest = greeting->message;
        free(greeting->output);
        *greeting = (Answer){0};
    }
    return error;
}

static int ask(Worker *worker, const void *input, size_t size, const char *options, Answer *answer) {
    double deadline = now() + settings()->timeout_seconds;
    int error = worker->manifest ? 0 : start(worker, answer, deadline);
    if (error || !worker->manifest) return error;
    uint64_t sizes[2] = {strlen(options), size};
    error = transfer(worker, sizes, sizeof sizes, true, deadline);
    if (!error) error = transfer(worker, (void *)options, strlen(options), true, deadline);
    if (!error) error = transfer(worker, (void *)input, size, true, deadline);
    return error ? error : receive(worker, answer, deadline);
}

static char *explain(int error) {
    const Settings *set = settings();
    char buffer[128];
    if (error == ETIMEDOUT)
        return formatted("the rewriter gave no answer in %g seconds (HOTSWAP_TIMEOUT)", set->timeout_seconds);
    if (error == EPIPE) return formatted("the rewriter's process, run by %s, died", set->python);
    return formatted("cannot run the rewriter with %s: %s", set->python, strerror_r(error, buffer, sizeof buffer));
}

/* Those of the process, since a thread that loads may be pinned to one of them. */
static int usable_cores(void) {
    cpu_set_t cores;
    /* The call fails where there are more cores than the set can hold. */
    return sched_getaffinity(getpid(), sizeof cores, &cores) ? CPU_SETSIZE : CPU_COUNT(&cores);
}

/* One that is running, if any is free. None while the same input is under way: its answer will be in the cache. */
static Worker *available(const uint8_t input[DIGEST_BYTES]) {
    Worker *found = NULL;
    int claimed = 0;
    for (Worker *worker = workers; worker < workers + MOST_WORKERS; worker++) {
        if (worker->is_claimed) {
            if (!memcmp(worker->input, input, DIGEST_BYTES)) return NULL;
            claimed++;
        } else if (!found || (worker->pid && !found->pid)) {
            found = worker;
        }
    }
    return claimed < usable_cores() ? found : NULL;
}

static Worker *claim(const uint8_t input[DIGEST_BYTES]) {
    Worker *worker;
    pthread_mutex_lock(&lock);
    while (!(worker = available(input))) pthread_cond_wait(&released, &lock);
    worker->is_claimed = true;
    memcpy(worker->input, input, DIGEST_BYTES);
    pthread_mutex_unlock(&lock);
    return worker;
}

static void release(Worker *worker) {
    pthread_mutex_lock(&lock);
    worker->is_claimed = false;
    pthread_cond_broadcast(&released);
    pthread_mutex_unlock(&lock);
}

Answer worker_rewrite(const void *input, size_t size, const uint8_t digest[DIGEST_BYTES], const char *options) {
    Answer answer = {0};
    uint8_t build[DIGEST_BYTES];
    int was_cancellable;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &was_cancellable);
    Worker *worker = claim(digest);
    if (worker->manifest && !(has_socket(worker) && manifest_is_current(worker->manifest, build))) stop(worker);
    bool was_waiting = worker->manifest;
    int error = ask(worker, input, size, options, &answer);
    if (error == EPIPE && was_waiting) { /* an idle worker leaves after a while */
        stop(worker);
        error = ask(worker, input, size, options, &answer);
    }
    if (error || answer.status == HOTSWAP_OUT_OF_RESOURCES || !worker->manifest) stop(worker);
    release(worker);
    pthread_setcancelstate(was_cancellable, NULL);
    return error ? (Answer){HOTSWAP_OUT_OF_RESOURCES, NULL, 0, explain(error)} : answer;
}
