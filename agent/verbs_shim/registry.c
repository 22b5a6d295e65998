#include "registry.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "support.h"
#include "turns.h"

enum {
    MAX_QUEUE_PAIRS = 65536,
    BUCKET_BITS = 12,
    /* The answers to this many fit the agent's socket even if none is read. */
    MAX_ASKED = 128,
    FIRST_RETRY_MS = 1000,
    LONGEST_RETRY_MS = 64000,
};

/* An entry is in the queue of its stage. One that is GONE is in neither hash table. */
enum stage { UNSENT, ASKED, REGISTERED, REFUSED, GONE, STAGES };

struct entry {
    struct connected_qp is;
    enum stage stage;
    int64_t retry_after_ms, retry_at_ms;
    LIST_ENTRY(entry) same_pointer, same_key;
    TAILQ_ENTRY(entry) same_stage;
};

static struct {
    LIST_HEAD(, entry) by_pointer[1 << BUCKET_BITS], by_key[1 << BUCKET_BITS];
    TAILQ_HEAD(, entry) stages[STAGES];
    unsigned counts[STAGES], total;
} table;

static unsigned bucket(uint64_t value)
{
    return (unsigned)(value * 0x9E3779B97F4A7C15u >> (64 - BUCKET_BITS));
}

static unsigned key_bucket(const struct qp_key *key)
{
    uint64_t host;

    memcpy(&host, key->dst.raw + 8, sizeof host);
    return bucket(host ^ host >> 32 ^ key->dest_qp);
}

static struct entry *with_pointer(const struct qp *qp)
{
    struct entry *entry;

    LIST_FOREACH(entry, &table.by_pointer[bucket((uintptr_t)qp)], same_pointer)
        if (entry->is.qp == qp)
            break;
    return entry;
}

static struct entry *with_key(const struct qp_key *key)
{
    struct entry *entry;

    LIST_FOREACH(entry, &table.by_key[key_bucket(key)], same_key)
        if (entry->is.key.dest_qp == key->dest_qp &&
            !memcmp(&entry->is.key.src, &key->src, sizeof key->src) &&
            !memcmp(&entry->is.key.dst, &key->dst, sizeof key->dst))
            break;
    return entry;
}

static void enter(struct entry *entry, enum stage stage)
{
    if (table.counts[stage]++ == 0)
        TAILQ_INIT(&table.stages[stage]);
    TAILQ_INSERT_TAIL(&table.stages[stage], entry, same_stage);
    entry->stage = stage;
}

static void leave(struct entry *entry)
{
    TAILQ_REMOVE(&table.stages[entry->stage], entry, same_stage);
    table.counts[entry->stage]--;
}

static void restage(struct entry *entry, enum stage stage)
{
    leave(entry);
    enter(entry, stage);
}

static void discard(struct entry *entry)
{
    leave(entry);
    table.total--;
    free(entry);
}

static void forget(struct entry *entry)
{
    if (!entry)
        return;
    LIST_REMOVE(entry, same_pointer);
    LIST_REMOVE(entry, same_key);
    /* Even if it was refused: that answer may have been for an earlier QP with its key. */
    if (entry->stage != UNSENT || entry->retry_after_ms)
        restage(entry, GONE);
    else
        discard(entry);
}

void registry_add(const struct connected_qp *qp)
{
    struct entry *entry = calloc(1, sizeof *entry);

    pthread_mutex_lock(&state_lock);
    forget(with_pointer(qp->qp));
    /* The peer has given the number to a new QP, so the older connection is dead. */
    forget(with_key(&qp->key));
    bool has_room = entry && table.total < MAX_QUEUE_PAIRS;
    if (has_room) {
        entry->is = *qp;
        LIST_INSERT_HEAD(&table.by_pointer[bucket((uintptr_t)qp->qp)], entry, same_pointer);
        LIST_INSERT_HEAD(&table.by_key[key_bucket(&qp->key)], entry, same_key);
        enter(entry, UNSENT);
        table.total++;
    }
    pthread_mutex_unlock(&state_lock);
    if (!has_room) {
        free(entry);
        say("no room for QP %u of %s, which will not be steered", qp->local_qp, qp->device);
    }
}

void registry_set_ready(const struct qp *qp, bool is_ready_to_send)
{
    pthread_mutex_lock(&state_lock);
    struct entry *entry = with_pointer(qp);
    if (entry)
        entry->is.is_ready_to_send = is_ready_to_send;
    pthread_mutex_unlock(&state_lock);
}

void registry_forget_qp(const struct qp *qp)
{
    pthread_mutex_lock(&state_lock);
    forget(with_pointer(qp));
    pthread_mutex_unlock(&state_lock);
}

void registry_forget_device(const struct context *context)
{
    pthread_mutex_lock(&state_lock);
    for (enum stage stage = UNSENT; stage < GONE; stage++)
        for (struct entry *next, *entry = TAILQ_FIRST(&table.stages[stage]); entry; entry = next) {
            next = TAILQ_NEXT(entry, same_stage);
            if (entry->is.context == context)
                forget(entry);
        }
    pthread_mutex_unlock(&state_lock);
}

enum news registry_take_news(struct connected_qp *qp)
{
    enum news news = NO_NEWS;
    struct entry *entry;

    pthread_mutex_lock(&state_lock);
    /* Departures go first, since a new QP may have the key of an old one. */
    if ((entry = TAILQ_FIRST(&table.stages[GONE]))) {
        *qp = entry->is;
        discard(entry);
        news = NEWS_UNREGISTER;
    } else if (table.counts[ASKED] < MAX_ASKED && (entry = TAILQ_FIRST(&table.stages[UNSENT]))) {
        *qp = entry->is;
        restage(entry, ASKED);
        news = NEWS_REGISTER;
    }
    pthread_mutex_unlock(&state_lock);
    return news;
}

void registry_note_answer(const struct qp_key *key, bool is_accepted)
{
    pthread_mutex_lock(&state_lock);
    struct entry *entry = with_key(key);
    /* An answer for a QP that has not been sent is for an earlier one with its key. */
    if (entry && entry->stage != UNSENT) {
        restage(entry, is_accepted ? REGISTERED : REFUSED);
        if (!is_accepted && entry->retry_after_ms < LONGEST_RETRY_MS)
            entry->retry_after_ms = entry->retry_after_ms ? 2 * entry->retry_after_ms : FIRST_RETRY_MS;
        entry->retry_at_ms = now_ms() + entry->retry_after_ms;
    }
    pthread_mutex_unlock(&state_lock);
}

void registry_retry_refused(void)
{
    int64_t now = now_ms();

    pthread_mutex_lock(&state_lock);
    for (struct entry *next, *entry = TAILQ_FIRST(&table.stages[REFUSED]); entry; entry = next) {
        next = TAILQ_NEXT(entry, same_stage);
        if (entry->retry_at_ms <= now)
            restage(entry, UNSENT);
    }
    pthread_mutex_unlock(&state_lock);
}

void registry_note_agent_gone(void)
{
    struct entry *entry;

    pthread_mutex_lock(&state_lock);
    for (enum stage stage = ASKED; stage < GONE; stage++)
        while ((entry = TAILQ_FIRST(&table.stages[stage]))) {
            entry->retry_after_ms = 0;
            restage(entry, UNSENT);
        }
    while ((entry = TAILQ_FIRST(&table.stages[GONE])))
        discard(entry);
    pthread_mutex_unlock(&state_lock);
}

int registry_begin_move(const struct qp_key *key, struct connected_qp *qp)
{
    int error = 0;

    pthread_mutex_lock(&state_lock);
    struct entry *entry = with_key(key);
    if (!entry || entry->stage != REGISTERED)
        error = ENOENT;
    else if (!entry->is.provider->mover)
        error = EOPNOTSUPP;
    else if (!entry->is.is_ready_to_send) /* mlx5 would say EOPNOTSUPP, which the agent takes as final */
        error = EAGAIN;
    else if (!turn_begin_move(entry->is.qp))
        error = EBUSY;
    else
        *qp = entry->is;
    pthread_mutex_unlock(&state_lock);
    return error;
}

void registry_end_move(const struct connected_qp *qp)
{
    pthread_mutex_lock(&state_lock);
    struct entry *entry = with_pointer(qp->qp);
    if (entry)
        entry->is.udp_sport = qp->udp_sport;
    pthread_mutex_unlock(&state_lock);
    turn_end_move();
}

/* The parent's entries are left where they are: most children exec, and freeing would copy their pages. */
void registry_reset_in_child(void)
{
    static __typeof__(table.stages) inherited __attribute__((used));

    if (table.total) {
        memcpy(inherited, table.stages, sizeof inherited); /* or a leak checker would blame the job */
        memset(&table, 0, sizeof table);
    }
}
