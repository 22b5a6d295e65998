#include "drain.h"

#include <errno.h>
#include <time.h>
#include <unistd.h>

#include "labels.h"
#include "support.h"
#include "turns.h"

enum {
    /* Half of the time that the agent waits for an answer. */
    DRAIN_WITHIN_MS = 500,
    POLL_EVERY_NS = 200000,
    RESUME_ATTEMPTS = 1000,
};

static int query(const struct connected_qp *qp, struct qp_attr *attr)
{
    struct qp_init_attr unused;

    return qp->provider->query_qp(qp->qp, attr, QP_STATE, &unused);
}

static int modify(const struct connected_qp *qp, struct qp_attr attr, int mask)
{
    return qp->provider->modify_qp(qp->qp, &attr, QP_STATE | mask);
}

static void pause_briefly(void)
{
    nanosleep(&(struct timespec){.tv_nsec = POLL_EVERY_NS}, NULL);
}

static int await_drained(const struct connected_qp *qp)
{
    for (int64_t deadline_ms = now_ms() + DRAIN_WITHIN_MS;; pause_briefly()) {
        struct qp_attr attr = {0};
        int error = query(qp, &attr);

        if (error || attr.qp_state != QPS_SQD)
            return error ? error : EIO;
        if (!attr.sq_draining)
            return 0;
        if (now_ms() >= deadline_ms || turn_is_wanted())
            return EBUSY;
    }
}

/* rxe does not start on what was posted during the pause until the next post, which may never come. A post
 * of no requests is its doorbell. The library refuses an empty list, so this goes straight to the kernel.
 */
static void ring_doorbell(const struct connected_qp *qp)
{
    uint32_t response;
    struct post_send_command command = {
        .command = CMD_POST_SEND,
        .in_words = sizeof command / 4,
        .out_words = sizeof response / 4,
        .response = (uintptr_t)&response,
        .qp_handle = qp->qp->handle,
        .wqe_size = KERNEL_SEND_WR_BYTES,
    };

    if (write(qp->context->cmd_fd, &command, sizeof command) < 0)
        say("the doorbell of QP %u of %s failed with errno %d", qp->local_qp, qp->device, errno);
}

static int resume(const struct connected_qp *qp)
{
    int error = 0;

    for (int attempt = 0; attempt < RESUME_ATTEMPTS; attempt++, pause_briefly()) {
        struct qp_attr attr = {0};

        error = modify(qp, (struct qp_attr){.qp_state = QPS_RTS}, 0);
        if (error && query(qp, &attr) == 0) {
            if (attr.qp_state != QPS_SQD)
                return EIO;
            /* rxe lets a QP leave an unfinished drain only if it is told to assume another state. */
            error = modify(qp, (struct qp_attr){.qp_state = QPS_RTS, .cur_qp_state = QPS_RTS}, QP_CUR_STATE);
        }
        if (!error) {
            ring_doorbell(qp);
            break;
        }
    }
    return error;
}

int drain_and_relabel(const struct connected_qp *qp, uint16_t udp_sport)
{
    struct qp_attr paused = {.qp_state = QPS_SQD, .ah_attr = qp->path};
    int error = modify(qp, paused, 0);

    if (error)
        return error;
    paused.ah_attr.grh.flow_label = label_for_port(udp_sport);
    if (!(error = await_drained(qp)))
        error = modify(qp, paused, QP_AV);
    int stuck = resume(qp);
    return stuck ? stuck : error;
}
