/* What the file operations share. */
#pragma once

#include <dirent.h>
#include <limits.h>
#include <sys/types.h>

#include "wire.h"

#define METADATA_PREFIX "user.e2b."
#define SPOOL_PREFIX ".sandlot-upload-" /* the name that a spool file has for a moment, in / */

/* Appends a description of `path`. Returns -1, having added nothing, if it cannot be examined. */
int put_entry(struct buf *out, const char *path);
/* Appends its metadata: pairs of key and value, closed by an empty key. */
void put_metadata(struct buf *out, const char *path);
/* Creates the missing folders above an absolute path. */
int make_parents(const char *path, uid_t uid, gid_t gid);
/* Fails with ENAMETOOLONG. An empty `folder` or `name` yields the other. */
int join(char result[PATH_MAX], const char *folder, const char *name);
/* readdir without "." and "..". */
struct dirent *next_child(DIR *folder);
/* Returns the first metadata key in a listxattr result at or after `name`, or NULL. */
const char *next_metadata(const char *name, const char *end);
