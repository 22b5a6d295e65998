/* Flow labels, and the UDP source ports that the kernel derives from them (include/rdma/ib_verbs.h). */
#pragma once

#include <stdint.h>

enum { FIRST_PORT = 49152, LAST_PORT = 65535, LAST_LABEL = 0xFFFFF };

static inline uint16_t port_of_label(uint32_t label)
{
    return FIRST_PORT | ((label & 0x3FFF) ^ ((label & LAST_LABEL) >> 14));
}

/* Label 0 leaves the choice to the kernel, so the first port takes another label that folds to 0. */
static inline uint32_t label_for_port(uint16_t port)
{
    return port == FIRST_PORT ? 0x4001 : (uint32_t)(port - FIRST_PORT);
}

static inline uint16_t port_at_connection(uint32_t label, uint32_t local_qp, uint32_t dest_qp)
{
    uint64_t mixed = (uint64_t)local_qp * dest_qp;

    mixed ^= mixed >> 20;
    mixed ^= mixed >> 40;
    return port_of_label(label ? label : (uint32_t)mixed);
}
