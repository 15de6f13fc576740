/* What may be executed: as Landlock rules, which enforce, and as a list, which tells a refusal when it is tried. */
#include "launcher.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef LANDLOCK_ACCESS_FS_REFER
#define LANDLOCK_ACCESS_FS_REFER (1ULL << 13)
#endif

#define MEMFD_PREFIX "/memfd:"

struct inode {
    struct stat status;
    const char *path;
};

struct inodes {
    struct inode *at;
    size_t count;
};

static int ruleset;
static struct inodes files, loaders;

/* 0 where the kernel has no Landlock. */
int landlock_abi(void)
{
    long abi = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    return abi < 0 ? 0 : abi;
}

/* False if the jail has no such path, or has one of the other kind. */
static bool grant(const char *path, bool folder, __u64 access, struct stat *status)
{
    int fd = open(path, O_PATH | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool fits = fstat(fd, status) == 0 && S_ISDIR(status->st_mode) == folder;
    struct landlock_path_beneath_attr rule = {.allowed_access = access, .parent_fd = fd};
    if (fits && syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) < 0)
        fail("add a Landlock rule");
    close(fd);
    return fits;
}

static struct inodes grant_files(struct words paths)
{
    struct inodes granted = {.at = calloc(paths.count + 1, sizeof *granted.at)};
    if (!granted.at)
        fail("list the allowed executables");
    for (size_t i = 0; i < paths.count; i++)
        if (grant(paths.at[i], false, LANDLOCK_ACCESS_FS_EXECUTE, &granted.at[granted.count].status))
            granted.at[granted.count++].path = paths.at[i];
    return granted;
}

void prepare_landlock(void)
{
    /* Any ruleset forbids moving a file between folders unless it grants REFER, which ABI 1 cannot. */
    __u64 refer = landlock_abi() >= 2 ? LANDLOCK_ACCESS_FS_REFER : 0;
    struct landlock_ruleset_attr handled = {.handled_access_fs = LANDLOCK_ACCESS_FS_EXECUTE | refer};
    struct stat ignored;
    ruleset = syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    if (ruleset < 0)
        fail("enforce allowed_executables");
    if (refer)
        grant("/", true, refer, &ignored);
    for (size_t i = 0; i < plan.trees.count; i++)
        grant(plan.trees.at[i], true, LANDLOCK_ACCESS_FS_EXECUTE, &ignored);
    files = grant_files(plan.files);
    loaders = grant_files(plan.loaders);
}

void enter_landlock(void)
{
    if (syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
        fail("enter the Landlock domain");
}

/* The path under which `file` is listed, or NULL. Of several hard links, the one that it was reached by. */
static const char *listed_as(struct inodes inodes, const struct stat *file, const char *real_path)
{
    const char *path = NULL;
    for (const struct inode *each = inodes.at; each < inodes.at + inodes.count; each++)
        if (each->status.st_dev == file->st_dev && each->status.st_ino == file->st_ino &&
            (!path || !strcmp(each->path, real_path)))
            path = each->path;
    return path;
}

static bool starts_with(const char *text, const char *prefix)
{
    return !strncmp(text, prefix, strlen(prefix));
}

/* Stricter than the rules in two ways. Landlock has to let a loader run, for every dynamic program needs it, and it
 * does not govern a memfd. Either would run anything.
 *
 * A rule is on an inode, whatever its name has become. `real_path` is changed to the name that it was listed by. */
bool may_execute(const struct stat *file, char real_path[PATH_MAX])
{
    if (!plan.restricted)
        return true;
    const char *listed = listed_as(files, file, real_path);
    if (listed) {
        strcpy(real_path, listed);
        return true;
    }
    if (listed_as(loaders, file, real_path) || starts_with(real_path, MEMFD_PREFIX))
        return false;
    for (size_t i = 0; i < plan.trees.count; i++)
        if (starts_with(real_path, plan.trees.at[i]))
            return true;
    return false;
}
