/* Loading the kernel's modules: those that booting needs, and later any that the kernel asks for. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "loop.h"
#include "vm.h"

#define COMPRESSED 4 /* MODULE_INIT_COMPRESSED_FILE */
#define NAME_SIZE 64

static int load(const char *path) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    int flags = fnmatch("*.ko", path, 0) == 0 ? 0 : COMPRESSED;
    int result = fd < 0 || (syscall(SYS_finit_module, fd, "", flags) < 0 && errno != EEXIST) ? -1 : 0;
    close_fd(&fd);
    return result;
}

/* The server has named them in the order in which they depend on each other. */
void vm_load_first_modules(void) {
    struct dirent **names;
    vm_must(chdir("/modules"), "find its modules");
    int count = vm_must(scandir(".", &names, NULL, alphasort), "find its modules");
    for (int i = 0; i < count; free(names[i++])) {
        if (names[i]->d_name[0] == '.') continue;
        /* One that is for another CPU says ENODEV. */
        if (load(names[i]->d_name) < 0 && errno != ENODEV) vm_must(-1, "load a module");
        unlink(names[i]->d_name);
    }
    free(names);
    vm_must(chdir("/"), "find its modules");
}

/* Hyphens and underscores are the same in a module's name. */
static bool is_named(const char *path, const char *name) {
    const char *at = strrchr(path, '/');
    for (at = at ? at + 1 : path; *name; at++, name++)
        if (*at != *name && !(strchr("-_", *name) && *at && strchr("-_", *at))) return false;
    return *at == '.';
}

/* A line of modules.dep is a module, a colon, and all that it needs, the deepest last. */
static bool load_named(const char *name) {
    FILE *table = fopen("modules.dep", "re");
    char *line = NULL, *colon = NULL;
    size_t room;
    while (table && !colon && getline(&line, &room, table) > 0) {
        line[strcspn(line, "\n")] = '\0';
        if (!(colon = strchr(line, ':'))) continue;
        *colon = '\0';
        if (!is_named(line, name)) colon = NULL;
    }
    for (char *space; colon && (space = strrchr(colon + 1, ' ')); *space = '\0') load(space + 1);
    bool loaded = colon && load(line) == 0;
    free(line);
    if (table) fclose(table);
    return loaded;
}

int vm_modprobe(const char *name) {
    struct utsname kernel;
    if (uname(&kernel) < 0 || chdir(VM_KIT "/usr/lib/modules") < 0 || chdir(kernel.release) < 0) return 1;
    bool loaded = load_named(name);
    FILE *aliases = loaded ? NULL : fopen("modules.alias", "re");
    char line[512], pattern[256], module[NAME_SIZE];
    while (aliases && fgets(line, sizeof line, aliases))
        if (sscanf(line, "alias %255s %63s", pattern, module) == 2 && fnmatch(pattern, name, 0) == 0)
            loaded |= load_named(module);
    if (aliases) fclose(aliases);
    return !loaded;
}
