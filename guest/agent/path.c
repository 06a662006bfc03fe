#include "path.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define METADATA_MAX (16u << 10) /* ext4 keeps all of a file's attributes in one block */

const char *next_metadata(const char *name, const char *end) {
    for (; name < end; name += strlen(name) + 1)
        if (strncmp(name, METADATA_PREFIX, sizeof METADATA_PREFIX - 1) == 0) return name;
    return NULL;
}

void put_metadata(struct buf *out, const char *path) {
    char names[METADATA_MAX], value[METADATA_MAX];
    ssize_t length = listxattr(path, names, sizeof names);
    const char *end = names + (length > 0 ? length : 0);
    for (const char *name = names; (name = next_metadata(name, end)); name += strlen(name) + 1) {
        const char *key = name + sizeof METADATA_PREFIX - 1;
        ssize_t size = getxattr(path, name, value, sizeof value);
        if (size < 0 || !*key) continue;
        put_str(out, key);
        put_bytes(out, value, (size_t)size);
    }
    put_str(out, "");
}

int put_entry(struct buf *out, const char *path) {
    struct stat own, target;
    char resolved[PATH_MAX];
    if (lstat(path, &own) < 0) return -1;
    bool follows = S_ISLNK(own.st_mode) && realpath(path, resolved) && stat(resolved, &target) == 0;

    put_u32(out, own.st_mode);
    put_u32(out, follows ? target.st_mode : 0);
    put_u32(out, own.st_uid);
    put_u32(out, own.st_gid);
    put_u64(out, (uint64_t)own.st_size);
    put_u64(out, (uint64_t)own.st_mtim.tv_sec);
    put_u32(out, (uint32_t)own.st_mtim.tv_nsec);
    put_str(out, follows ? resolved : "");
    put_metadata(out, path);
    return 0;
}

int make_parents(const char *path, uid_t uid, gid_t gid) {
    char folder[PATH_MAX];
    if (join(folder, path, "") < 0) return -1;
    for (char *slash = folder; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(folder, 0755) == 0 ? lchown(folder, uid, gid) < 0 : errno != EEXIST) return -1;
        *slash = '/';
    }
    return 0;
}

int join(char result[PATH_MAX], const char *folder, const char *name) {
    bool separate = *folder && *name && folder[strlen(folder) - 1] != '/';
    if (snprintf(result, PATH_MAX, "%s%s%s", folder, separate ? "/" : "", name) < PATH_MAX) return 0;
    errno = ENAMETOOLONG;
    return -1;
}

struct dirent *next_child(DIR *folder) {
    struct dirent *entry;
    while ((entry = readdir(folder)) && (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))) {}
    return entry;
}
