#include "turns.h"

#include <time.h>

#include "support.h"

enum { EXIT_WAIT_MS = 200 };

static pthread_cond_t move_ended = PTHREAD_COND_INITIALIZER;
static struct turn *turns;
static const void *moving_qp, *moving_context;
static bool is_closed;
/* A vendor's call may itself call verbs, and so come back here. */
static pthread_t mover;

static bool is_moving(const void *object)
{
    return moving_qp && (object == moving_qp || object == moving_context);
}

static bool is_in_use(const void *qp, const void *context)
{
    for (const struct turn *turn = turns; turn; turn = turn->next)
        if (turn->object == qp || turn->object == context)
            return true;
    return is_closed;
}

void turn_take(struct turn *turn, const void *object)
{
    /* A cancelled thread would leave its stack in the list. */
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &turn->cancel_state);
    pthread_mutex_lock(&state_lock);
    turn->object = object;
    turn->next = turns;
    turns = turn;
    while (is_moving(object) && !pthread_equal(mover, pthread_self()))
        pthread_cond_wait(&move_ended, &state_lock);
    pthread_mutex_unlock(&state_lock);
}

void turn_give(struct turn *turn)
{
    struct turn **link = &turns;

    pthread_mutex_lock(&state_lock);
    while (*link && *link != turn)
        link = &(*link)->next;
    if (*link)
        *link = turn->next;
    pthread_mutex_unlock(&state_lock);
    pthread_setcancelstate(turn->cancel_state, NULL);
}

bool turn_begin_move(const struct qp *qp)
{
    if (is_in_use(qp, qp->context))
        return false;
    moving_qp = qp;
    moving_context = qp->context;
    mover = pthread_self();
    return true;
}

void turn_end_move(void)
{
    pthread_mutex_lock(&state_lock);
    moving_qp = moving_context = NULL;
    pthread_cond_broadcast(&move_ended);
    pthread_mutex_unlock(&state_lock);
}

bool turn_is_wanted(void)
{
    pthread_mutex_lock(&state_lock);
    bool is_wanted = is_in_use(moving_qp, moving_context);
    pthread_mutex_unlock(&state_lock);
    return is_wanted;
}

void turns_close(void)
{
    bool is_done = false;

    /* It only tries the lock: a signal handler may call exit() in a thread that holds it. */
    for (int waited_ms = 0; !is_done && waited_ms < EXIT_WAIT_MS; waited_ms++) {
        if (pthread_mutex_trylock(&state_lock) == 0) {
            is_closed = true;
            is_done = !moving_qp;
            pthread_mutex_unlock(&state_lock);
        }
        if (!is_done)
            nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
}

void turns_reset_in_child(void)
{
    move_ended = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    turns = NULL;
    moving_qp = moving_context = NULL;
}
