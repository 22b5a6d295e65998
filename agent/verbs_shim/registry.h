/* The job's connected QPs, and what the agent has yet to be told of them. Only copies leave this file. */
#pragma once

#include <stdbool.h>

#include "abi.h"
#include "provider.h"

/* A QP as the wire and the agent know it. */
struct qp_key {
    struct gid src, dst;
    uint32_t dest_qp;
};

struct connected_qp {
    struct qp_key key;
    struct qp *qp;
    const struct context *context;
    const struct provider *provider;
    char device[64];
    uint32_t local_qp;
    uint16_t udp_sport;
    struct ah_attr path;
    bool is_ready_to_send;
};

/* For the job's threads, during their turn. */
void registry_add(const struct connected_qp *qp);
void registry_set_ready(const struct qp *qp, bool is_ready_to_send);
void registry_forget_qp(const struct qp *qp);
void registry_forget_device(const struct context *context);

/* For the shim's thread. */
enum news { NO_NEWS, NEWS_REGISTER, NEWS_UNREGISTER };
enum news registry_take_news(struct connected_qp *qp);
void registry_note_answer(const struct qp_key *key, bool is_accepted);
void registry_retry_refused(void);
void registry_note_agent_gone(void);
/* Returns 0 with the QP locked against the job until registry_end_move, or else an errno. */
int registry_begin_move(const struct qp_key *key, struct connected_qp *qp);
void registry_end_move(const struct connected_qp *qp);

void registry_reset_in_child(void);
