#include "support.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

pthread_mutex_t state_lock = PTHREAD_MUTEX_INITIALIZER;

static atomic_bool is_logging;

int64_t now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void log_configure(void)
{
    const char *value = getenv("HOPSTEER_SHIM_LOG");

    is_logging = value && *value && strcmp(value, "0") != 0;
}

void say(const char *format, ...)
{
    char line[512];
    va_list arguments;

    if (!is_logging)
        return;
    size_t length = (size_t)snprintf(line, sizeof line, "hopsteer shim %d: ", (int)getpid());
    va_start(arguments, format);
    vsnprintf(line + length, sizeof line - length - 1, format, arguments);
    va_end(arguments);
    for (; line[length]; length++)
        if (line[length] < ' ' || line[length] > '~')
            line[length] = '?';
    line[length++] = '\n';
    /* One write, and not stdio, whose lock the job may hold. */
    if (write(STDERR_FILENO, line, length) < 0)
        is_logging = false;
}
