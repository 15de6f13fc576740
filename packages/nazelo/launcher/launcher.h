/* The launcher is PID 1 in the jail. It starts the workload when told to, watches it, and ends it.
 *
 * Usage: launcher PLAN_FD. The other side of everything here is nazelo/_jail/launcher.py.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>
#include <sys/types.h>

/* plan.c: what the supervisor asks for. */

#define MAX_CGROUPS 2

struct words {
    char **at; /* Ends with NULL. */
    size_t count;
};

struct plan {
    struct words argv, environment;
    struct words files, trees, loaders; /* What may be executed, if `restricted`. */
    int cgroups[MAX_CGROUPS];           /* Descriptors of the files that a process joins them by. */
    size_t cgroup_count;
    const char *streams[3];             /* "pipe", "terminal" or a descriptor. */
    int channel, sockets, supervisor;
    bool watched, restricted;
    unsigned long long max_processes, max_data_bytes, timeout_s; /* 0 is no limit. */
};

extern struct plan plan;

void read_plan(int fd);
int inherit(const char *number);

/* channel.c: a message is one byte of kind, then fields that each end with a NUL. */

enum report { READY = 'R', EXEC = 'X', SUSPENDED = 'S', UNSTARTED = 'U', ENDED = 'E', FAILED = 'F' };
enum command { GO = 'G', SIGNAL_GROUP = 'g', SIGNAL_LEADER = 'l' };

#define MAX_MESSAGE_BYTES 49152
#define MAX_DESCRIPTORS 5

void begin_message(enum report kind);
void add_text(const char *text);
void add_number(long number);
void send_message(const int *fds, size_t count);
bool channel_has_room(void);
void serve_socket(void);
_Noreturn void fail(const char *action);

/* workload.c */

size_t open_streams(int *far_ends);
void check_process_rlimit(void);
pid_t start_workload(void);
void release_streams(void);

/* executables.c */

int landlock_abi(void);
void prepare_landlock(void);
void enter_landlock(void);
bool may_execute(const struct stat *file, char real_path[PATH_MAX]);

/* watch.c */

void answer_exec(int listener);

/* resolve.c */

int open_as(pid_t pid, int start, const char *path);
