/* The verbs calls that the shim stands in for. Posting and polling go through the device's own table of
 * functions, which is left alone, so nothing here is on the data path.
 *
 * Each returns what the real call returned, with its errno.
 */
#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "advice.h"
#include "labels.h"
#include "link.h"
#include "registry.h"
#include "support.h"
#include "turns.h"

#define EXPORTED __attribute__((visibility("default")))

static atomic_bool job_has_drained;

/* The first calls on a device start the thread, so that advice is here before the first QP connects. */
static const struct provider *begin(const struct context *context)
{
    int saved_errno = errno, cancel_state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    const struct provider *provider = provider_of(context);
    link_start();
    pthread_setcancelstate(cancel_state, NULL);
    errno = provider ? saved_errno : ENOMEM;
    return provider;
}

static int end(struct turn *turn, int result, int its_errno)
{
    turn_give(turn);
    errno = its_errno;
    return result;
}

/* False unless these attributes connect the QP over RoCEv2. */
static bool describe(struct connected_qp *is, const struct qp_attr *attr, int mask)
{
    struct qp *qp = is->qp;
    struct gid_entry source;
    struct qp_attr present = {0};
    struct qp_init_attr unused;

    if (!(mask & QP_AV) || (qp->qp_type != QPT_RC && qp->qp_type != QPT_UC) || !attr->ah_attr.is_global)
        return false;
    is->path = attr->ah_attr;
    if (!is->provider->query_gid ||
        is->provider->query_gid(qp->context, is->path.port_num, is->path.grh.sgid_index, &source, 0,
                                sizeof source) != 0 ||
        source.gid_type != GID_TYPE_ROCE_V2)
        return false;
    if (!(mask & QP_DEST_QPN) && is->provider->query_qp(qp, &present, QP_DEST_QPN, &unused) != 0)
        return false;
    is->key = (struct qp_key){.src = source.gid, .dst = is->path.grh.dgid};
    is->key.dest_qp = mask & QP_DEST_QPN ? attr->dest_qp_num : present.dest_qp_num;
    is->context = qp->context;
    is->local_qp = qp->qp_num;
    snprintf(is->device, sizeof is->device, "%.63s", qp->context->device->name);
    return true;
}

/* A label that the job chose is kept. */
static int connect_qp(struct connected_qp *is, struct qp_attr *attr, int mask)
{
    uint32_t label = is->path.grh.flow_label ? 0 : advice_take(&is->key.src, &is->key.dst);

    if (label) {
        struct qp_attr advised = {0};

        /* NCCL's own declaration of the structure ends before the rate limit. */
        memcpy(&advised, attr, mask & QP_RATE_LIMIT ? sizeof advised : offsetof(struct qp_attr, rate_limit));
        advised.ah_attr.grh.flow_label = label;
        int result = is->provider->modify_qp(is->qp, &advised, mask);
        if (result == 0) {
            is->path = advised.ah_attr;
            say("QP %u of %s takes the advised flow label %u", is->local_qp, is->device, label);
        }
        /* A driver may dislike labels. A peer that cannot be resolved is not worth a second wait. */
        if (result == 0 || result == ETIMEDOUT)
            return result;
    }
    return is->provider->modify_qp(is->qp, attr, mask);
}

static void note_state(const struct qp *qp, int state)
{
    if (state == QPS_RESET || state == QPS_ERR)
        registry_forget_qp(qp);
    else
        registry_set_ready(qp, state == QPS_RTS);
}

EXPORTED int ibv_modify_qp(struct qp *qp, struct qp_attr *attr, int mask)
{
    struct connected_qp is = {.qp = qp, .provider = begin(qp->context)};
    struct turn turn;
    int saved_errno = errno;

    if (!is.provider)
        return ENOMEM;
    turn_take(&turn, qp);
    if (mask & QP_STATE && attr->qp_state == QPS_SQD)
        job_has_drained = true;
    bool connects = describe(&is, attr, mask);
    errno = saved_errno;
    int result = connects ? connect_qp(&is, attr, mask) : is.provider->modify_qp(qp, attr, mask);
    saved_errno = errno;
    if (result == 0 && connects) {
        is.udp_sport = port_at_connection(is.path.grh.flow_label, is.local_qp, is.key.dest_qp);
        is.is_ready_to_send = qp->state == QPS_RTS;
        registry_add(&is);
    } else if (result == 0 && mask & QP_STATE) {
        note_state(qp, attr->qp_state);
    }
    link_wake();
    return end(&turn, result, saved_errno);
}

/* The job must not see the state that a drain passes through. */
EXPORTED int ibv_query_qp(struct qp *qp, struct qp_attr *attr, int mask, struct qp_init_attr *init_attr)
{
    const struct provider *provider = begin(qp->context);
    struct turn turn;

    if (!provider)
        return ENOMEM;
    turn_take(&turn, qp);
    int result = provider->query_qp(qp, attr, mask, init_attr);
    return end(&turn, result, errno);
}

EXPORTED int ibv_destroy_qp(struct qp *qp)
{
    const struct provider *provider = begin(qp->context);
    struct turn turn;

    if (!provider)
        return ENOMEM;
    turn_take(&turn, qp);
    /* First, since afterwards another thread may be given the same address for a new QP. */
    registry_forget_qp(qp);
    link_wake();
    end(&turn, 0, errno);
    return provider->destroy_qp(qp);
}

EXPORTED int ibv_close_device(struct context *context)
{
    int saved_errno = errno;
    const struct provider *provider = provider_of(context);
    struct turn turn;

    if (!provider)
        return -1;
    turn_take(&turn, context);
    registry_forget_device(context);
    link_wake();
    end(&turn, 0, saved_errno);
    return provider->close_device(context);
}

EXPORTED int ibv_query_device(struct context *context, void *attr)
{
    const struct provider *provider = begin(context);

    return provider ? provider->query_device(context, attr) : ENOMEM;
}

EXPORTED void *ibv_alloc_pd(struct context *context)
{
    const struct provider *provider = begin(context);

    return provider ? provider->alloc_pd(context) : NULL;
}

/* rxe announces every drain, asked or not, and NCCL would log it as a warning. It is hidden only from a
 * caller that came to wait: one that was told by poll() that an event is ready must be given one.
 */
EXPORTED int ibv_get_async_event(struct context *context, struct async_event *event)
{
    const struct provider *provider = begin(context);

    if (!provider)
        return -1;
    bool hides = provider->drains && poll(&(struct pollfd){context->async_fd, POLLIN, 0}, 1, 0) == 0;
    for (;;) {
        int result = provider->get_async_event(context, event);

        if (result != 0 || !hides || event->event_type != EVENT_SQ_DRAINED || job_has_drained)
            return result;
        provider->ack_async_event(event);
    }
}
