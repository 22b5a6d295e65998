#include "advice.h"

#include <stdlib.h>
#include <string.h>

#include "support.h"

enum { MAX_PAIRS = 4096, BUCKETS = 256 };

struct advice {
    struct advice *next;
    struct gid src, dst;
    size_t count, taken;
    uint32_t labels[MAX_LABELS];
};

static struct advice *buckets[BUCKETS];
static unsigned pairs;
static int64_t lapses_ms;

static struct advice **link_to(const struct gid *src, const struct gid *dst)
{
    unsigned hash = 0;

    for (size_t i = 0; i < sizeof dst->raw; i++)
        hash = hash * 31 + dst->raw[i];
    struct advice **link = &buckets[hash % BUCKETS];
    while (*link && (memcmp(&(*link)->src, src, sizeof *src) || memcmp(&(*link)->dst, dst, sizeof *dst)))
        link = &(*link)->next;
    return link;
}

static void drop(struct advice **link)
{
    struct advice *advice = *link;

    *link = advice->next;
    pairs--;
    free(advice);
}

static void drop_all(void)
{
    for (size_t i = 0; pairs && i < BUCKETS; i++)
        while (buckets[i])
            drop(&buckets[i]);
    lapses_ms = 0;
}

void advice_set(const struct gid *src, const struct gid *dst, const uint32_t *labels, size_t count)
{
    pthread_mutex_lock(&state_lock);
    struct advice **link = link_to(src, dst);
    if (!*link && count && pairs < MAX_PAIRS && (*link = calloc(1, sizeof **link)))
        pairs++;
    if (*link && count) {
        **link = (struct advice){.next = (*link)->next, .src = *src, .dst = *dst, .count = count};
        memcpy((*link)->labels, labels, count * sizeof *labels);
    } else if (*link) {
        drop(link);
    }
    pthread_mutex_unlock(&state_lock);
}

void advice_renew(int64_t for_ms)
{
    pthread_mutex_lock(&state_lock);
    lapses_ms = now_ms() + for_ms;
    pthread_mutex_unlock(&state_lock);
}

void advice_clear(void)
{
    pthread_mutex_lock(&state_lock);
    drop_all();
    pthread_mutex_unlock(&state_lock);
}

uint32_t advice_take(const struct gid *src, const struct gid *dst)
{
    pthread_mutex_lock(&state_lock);
    struct advice *advice = now_ms() < lapses_ms ? *link_to(src, dst) : NULL;
    uint32_t label = advice ? advice->labels[advice->taken++ % advice->count] : 0;
    pthread_mutex_unlock(&state_lock);
    return label;
}

void advice_reset_in_child(void)
{
    drop_all();
}
