/* The real verbs functions behind a device, and its driver's way to move a QP. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "abi.h"

struct provider {
    const void *key;
    struct provider *next;

    int (*query_device)(struct context *, void *attr);
    void *(*alloc_pd)(struct context *);
    int (*close_device)(struct context *);
    int (*modify_qp)(struct qp *, struct qp_attr *, int mask);
    int (*query_qp)(struct qp *, struct qp_attr *, int mask, struct qp_init_attr *);
    int (*destroy_qp)(struct qp *);
    int (*get_async_event)(struct context *, struct async_event *);
    void (*ack_async_event)(struct async_event *);
    /* NULL before rdma-core 32. */
    int (*query_gid)(struct context *, uint32_t port, uint32_t index, struct gid_entry *, uint32_t, size_t);

    /* Its name in the protocol; NULL if a live QP cannot be moved. */
    const char *mover;
    int (*set_port)(struct qp *, uint16_t udp_sport);
    bool drains;
};

/* The answer lasts for ever. It is NULL only if memory has run out, or no verbs library is loaded. */
const struct provider *provider_of(const struct context *context);
