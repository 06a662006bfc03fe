/* Tells which of the sandbox's limits were hit while a command ran. Asking at the moment of its
 * exit keeps the answer true for a listener that comes much later. */
#pragma once

#include <stdint.h>

struct strain {
    uint64_t oom_kills, refused_forks, peak_processes;
};

struct strain strain_now(void);
/* A set of EXIT_OUT_OF_* flags. */
uint32_t strain_since(const struct strain *before);
