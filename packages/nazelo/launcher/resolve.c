/* Finding the file that a path names for another process.
 *
 * The workload shares the launcher's root and mounts, so the two differ only in what /proc/self means. Any link may
 * lead there (/dev/fd does), which is why the path is walked here and not by the kernel.
 */
#include "launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define MAX_LINKS 40 /* As in path_resolution(7). */
#define PROC_ROOT_INODE 1

enum place { ELSEWHERE, PROC_ROOT, BELOW_PROC };

static enum place place_of(int folder)
{
    struct statfs filesystem;
    struct stat status;
    if (fstatfs(folder, &filesystem) < 0 || filesystem.f_type != PROC_SUPER_MAGIC || fstat(folder, &status) < 0)
        return ELSEWHERE;
    return status.st_ino == PROC_ROOT_INODE ? PROC_ROOT : BELOW_PROC;
}

/* Reads the link `name` as `pid` would. False for anything else, and for the links that only the kernel can follow. */
static bool read_link(pid_t pid, int folder, const char *name, char target[PATH_MAX])
{
    ssize_t length = readlinkat(folder, name, target, PATH_MAX - 1);
    if (length < 0)
        return false;
    target[length] = '\0';
    enum place place = place_of(folder);
    if (place == PROC_ROOT && !strcmp(name, "self"))
        snprintf(target, PATH_MAX, "%d", pid);
    else if (place == PROC_ROOT && !strcmp(name, "thread-self"))
        snprintf(target, PATH_MAX, "%d/task/%d", pid, pid);
    return place != BELOW_PROC;
}

/* Closes `from`. Like the functions below, returns an O_PATH descriptor or a negative errno. */
static int step(int from, const char *name)
{
    int next = openat(from, name, O_PATH | O_CLOEXEC);
    int error = errno;
    close(from);
    return next < 0 ? -error : next;
}

/* Closes `at`. */
static int walk(pid_t pid, int at, char *path, int *links)
{
    char target[PATH_MAX];
    if (*path == '/')
        at = step(at, "/");
    for (char *rest, *name = strtok_r(path, "/", &rest); name && at >= 0; name = strtok_r(NULL, "/", &rest)) {
        if (!read_link(pid, at, name, target)) {
            at = step(at, name);
        } else if (++*links <= MAX_LINKS) {
            at = walk(pid, at, target, links);
        } else {
            close(at);
            at = -ELOOP;
        }
    }
    return at;
}

/* Opens `path` as openat(start, path, O_PATH) would in `pid`. An empty path is `start` itself. */
int open_as(pid_t pid, int start, const char *path)
{
    char text[PATH_MAX];
    int links = 0;
    if (*path == '/')
        strcpy(text, "/");
    else if (start == AT_FDCWD)
        snprintf(text, sizeof text, "/proc/%d/cwd", pid);
    else
        snprintf(text, sizeof text, "/proc/%d/fd/%d", pid, start);
    int at = open(text, O_PATH | O_CLOEXEC);
    if (at < 0)
        return -errno;
    snprintf(text, sizeof text, "%s", path);
    return walk(pid, at, text, &links);
}
