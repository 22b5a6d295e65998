/* The job's end of the actuator protocol, which docs/protocols.md describes. It does no I/O. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MAX_MESSAGE_BYTES = 2048 };

/* One connection's state. `out` is the next message to send, and is empty if there is none. */
struct session {
    enum { GREETING, GREETING_UNLABELLED, OPEN, UNSUPPORTED } stage;
    char out[MAX_MESSAGE_BYTES];
};

/* Reads the job's label from the environment. */
void protocol_configure(void);

void session_begin(struct session *session);
/* These two may fill `out`, and so need it to be empty. `age_ms` is how long the message lay unread. */
void session_receive(struct session *session, const char *message, int64_t age_ms);
void session_take_news(struct session *session);
void session_end(struct session *session);
