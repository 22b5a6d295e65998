/* A libibverbs.so.1 with no device behind it. Like the real one it has no locks, and frees what is destroyed.
 * Its drain follows rdma_rxe in Linux 6.1. A query gives the port that a vendor's call set as `qkey`.
 */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fake.h"

struct fake_context {
    struct context context;
    struct device device;
    int event_writer;
};

struct fake_qp {
    struct qp qp;
    struct qp_attr attr;
    int draining_polls;
};

struct knobs fake_knobs;

struct context *ibv_open_device(const char *driver)
{
    struct fake_context *fake = calloc(1, sizeof *fake);
    char library[64];
    int events[2];

    snprintf(library, sizeof library, "lib%s-fake.so", driver);
    snprintf(fake->device.name, sizeof fake->device.name, "nic0"); /* as if udev had renamed it */
    if (pipe(events))
        abort();
    fake->context = (struct context){.device = &fake->device, .async_fd = events[0]};
    fake->context.cmd_fd = memfd_create("commands", 0);
    fake->context.ops.post_send = dlsym(dlopen(library, RTLD_NOW), "driver_post_send");
    fake->event_writer = events[1];
    return &fake->context;
}

int ibv_close_device(struct context *context)
{
    close(context->cmd_fd);
    close(context->async_fd);
    close(((struct fake_context *)context)->event_writer);
    free(context);
    return 0;
}

int ibv_query_device(struct context *context, void *attr)
{
    return context && attr ? 0 : EINVAL;
}

void *ibv_alloc_pd(struct context *context)
{
    return context;
}

int _ibv_query_gid_ex(struct context *context, uint32_t port, uint32_t index, struct gid_entry *entry,
                      uint32_t flags, size_t size)
{
    if (!context || port != 1 || flags || size != sizeof *entry)
        return EINVAL;
    entry->gid = index == GID_IPV6 ? (struct gid){{0xFD, [15] = 1}}
                                   : (struct gid){{[10] = 0xFF, 0xFF, 127, 0, 0, 1}};
    entry->gid_type = index == GID_ROCE_V1 ? 1 : GID_TYPE_ROCE_V2;
    errno = ENOTTY; /* a call that succeeds may leave anything here */
    return 0;
}

struct qp *ibv_create_qp(struct context *context, int type, uint32_t number)
{
    struct fake_qp *fake = calloc(1, sizeof *fake);

    fake->qp = (struct qp){.context = context, .qp_type = type, .qp_num = number, .state = QPS_INIT};
    return &fake->qp;
}

int ibv_destroy_qp(struct qp *qp)
{
    free(qp);
    return 0;
}

void fake_raise(struct context *context, int event_type)
{
    if (write(((struct fake_context *)context)->event_writer, &event_type, sizeof event_type) < 0)
        abort();
}

int ibv_get_async_event(struct context *context, struct async_event *event)
{
    ADD(fake_knobs.events_asked, 1);
    return read(context->async_fd, &event->event_type, sizeof event->event_type) > 0 ? 0 : -1;
}

void ibv_ack_async_event(struct async_event *event)
{
    ADD(fake_knobs.events_acked, event != NULL);
}

/* Takes its time, so that the job can get in the way. */
static void work_on(struct qp *qp)
{
    int state = qp->state;

    ADD(fake_knobs.moves_begun, 1);
    usleep(GET(fake_knobs.move_us));
    if (qp->state != state || !qp->context->device) {
        fputs("the QP changed in the middle of a move\n", stderr);
        abort();
    }
}

int ibv_query_qp(struct qp *qp, struct qp_attr *attr, int mask, struct qp_init_attr *init_attr)
{
    struct fake_qp *fake = (struct fake_qp *)qp;

    *init_attr = (struct qp_init_attr){.qp_type = qp->qp_type};
    *attr = fake->attr;
    attr->qp_state = mask & QP_STATE ? qp->state : -1;
    attr->sq_draining = fake->draining_polls > 0 && fake->draining_polls--;
    return 0;
}

int ibv_modify_qp(struct qp *qp, struct qp_attr *attr, int mask)
{
    struct fake_qp *fake = (struct fake_qp *)qp;
    int from = mask & QP_CUR_STATE ? attr->cur_qp_state : qp->state, to = attr->qp_state;

    if ((from == QPS_SQD && fake->draining_polls && to != QPS_ERR) || (to == QPS_SQD && from < QPS_RTS) ||
        (mask & QP_AV && !(from == QPS_INIT && to == QPS_RTR) && !(from == QPS_SQD && to == QPS_SQD)) ||
        (mask & QP_AV && attr->ah_attr.grh.flow_label && GET(fake_knobs.refuses_labels)))
        return errno = EINVAL;
    if (mask & QP_AV)
        fake->attr.ah_attr = attr->ah_attr;
    if (mask & QP_DEST_QPN)
        fake->attr.dest_qp_num = attr->dest_qp_num;
    qp->state = to;
    fake->draining_polls = 0;
    if (from == QPS_RTS && to == QPS_SQD) {
        fake->draining_polls = GET(fake_knobs.draining_polls);
        fake_raise(qp->context, EVENT_SQ_DRAINED);
        work_on(qp);
    }
    return 0;
}

int fake_set_port(struct qp *qp, uint16_t udp_sport)
{
    struct qp_attr attr;
    struct qp_init_attr init_attr;
    int result = GET(fake_knobs.vendor_result);

    if (qp->state != QPS_RTS)
        return EOPNOTSUPP;
    work_on(qp);
    ibv_query_qp(qp, &attr, 0, &init_attr); /* under LD_PRELOAD this comes back through the shim */
    if (result == 0)
        ((struct fake_qp *)qp)->attr.qkey = udp_sport;
    return result;
}
