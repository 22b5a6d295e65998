/* Keeps a move apart from the job's own calls on that QP or its device. The job always has priority. */
#pragma once

#include <stdbool.h>

#include "abi.h"

/* One of the job's calls. It lives on the caller's stack. */
struct turn {
    const void *object;
    struct turn *next;
    int cancel_state;
};

/* `object` is a QP or a device context. Waits only for a move of it that has already begun. */
void turn_take(struct turn *turn, const void *object);
void turn_give(struct turn *turn);

/* The caller holds state_lock, and knows that the QP lives. False if the job is using it. */
bool turn_begin_move(const struct qp *qp);
void turn_end_move(void);
/* Whether the job is waiting for the move in progress. */
bool turn_is_wanted(void);

/* At exit: allows no more moves, and gives one in progress a moment to end. */
void turns_close(void);
void turns_reset_in_child(void);
