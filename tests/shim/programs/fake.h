/* What the fake verbs library offers beyond verbs. */
#pragma once

#include <stdatomic.h>

#include "abi.h"

/* Relaxed atomics only, so that they hide no race from ThreadSanitizer. */
struct knobs {
    atomic_int vendor_result, move_us, moves_begun, draining_polls, refuses_labels;
    atomic_int events_asked, events_acked;
};
#define GET(knob) atomic_load_explicit(&(knob), memory_order_relaxed)
#define SET(knob, value) atomic_store_explicit(&(knob), value, memory_order_relaxed)
#define ADD(knob, amount) atomic_fetch_add_explicit(&(knob), amount, memory_order_relaxed)

enum { GID_IPV4, GID_IPV6, GID_ROCE_V1 };
enum { QPT_UD = 4, EVENT_PORT_ACTIVE = 9 };
