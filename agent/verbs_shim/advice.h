/* The flow labels that the agent has advised for new QPs. They come ahead of need, so nobody waits. */
#pragma once

#include <stddef.h>

#include "abi.h"

enum { MAX_LABELS = 64 };

/* No labels withdraws the advice for that pair. */
void advice_set(const struct gid *src, const struct gid *dst, const uint32_t *labels, size_t count);
/* All advice lapses unless this is repeated, so a stalled agent's is not followed for long. */
void advice_renew(int64_t for_ms);
void advice_clear(void);
/* The pair's next label, or 0. */
uint32_t advice_take(const struct gid *src, const struct gid *dst);
/* The caller holds state_lock. */
void advice_reset_in_child(void);
