/* The clock, the log, and the one lock. */
#pragma once

#include <pthread.h>
#include <stdint.h>

/* Guards all shared state. It is never held across a call into verbs, or any call that can wait. */
extern pthread_mutex_t state_lock;

int64_t now_ms(void);

/* A line on standard error, if HOPSTEER_SHIM_LOG asks for it. */
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Reads the environment, which the shim's thread must not: the job may be changing it. */
void log_configure(void);
