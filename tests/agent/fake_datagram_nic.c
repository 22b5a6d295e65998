/* A stand-in for libibverbs with one device, whose datagram QPs behave as mlx5's are documented to: the source
 * port is the folded flow label. It is compiled against rdma-core's own header, and so checks our layouts.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>

/* A line for each packet sent. */
char wire[1 << 20];
int open_objects, queue_pairs, ignores_labels, fails_sends;
char refused_call[32], unreachable[64];

struct qp {
    struct ibv_qp qp;
    uint32_t psn;
    uint8_t port;
};

struct ah {
    struct ibv_ah ah;
    struct ibv_ah_attr attr;
};

static struct ibv_device device = {.name = "mlx5_0"}, *devices[] = {&device, NULL};
static int completions;

static void *allocate(const char *call, size_t bytes)
{
    if (!strcmp(call, refused_call))
        return errno = ENOMEM, NULL;
    open_objects++;
    return calloc(1, bytes);
}

static int release(void *object)
{
    open_objects--;
    free(object);
    return 0;
}

static int post_send(struct ibv_qp *sender, struct ibv_send_wr *request, struct ibv_send_wr **bad)
{
    struct qp *qp = (struct qp *)sender;
    struct ibv_ah_attr *to = &((struct ah *)request->wr.ud.ah)->attr;
    int port = ignores_labels ? 49152 + sender->qp_num : ibv_flow_label_to_udp_sport(to->grh.flow_label);
    char dst[INET6_ADDRSTRLEN];

    if (sender->state != IBV_QPS_RTS || request->opcode != IBV_WR_SEND || request->num_sge || request->next ||
        !to->is_global || !to->grh.flow_label || !to->grh.hop_limit || to->port_num != qp->port)
        return *bad = request, EINVAL;
    completions += request->send_flags == IBV_SEND_SIGNALED;
    inet_ntop(AF_INET6, &to->grh.dgid, dst, sizeof dst);
    if (!fails_sends)
        sprintf(wire + strlen(wire), "%s %d %u gid=%d class=%d qp=%x key=%x\n", dst, port, qp->psn++ & 0xFFFFFF,
                to->grh.sgid_index, to->grh.traffic_class, request->wr.ud.remote_qpn, request->wr.ud.remote_qkey);
    return 0;
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *wc)
{
    static int polls;

    if (!completions || ++polls % 64 == 0)
        return 0;
    *wc = (struct ibv_wc){.status = fails_sends ? IBV_WC_LOC_QP_OP_ERR : IBV_WC_SUCCESS};
    completions--;
    return 1;
}

struct ibv_device **(ibv_get_device_list)(int *count) { return *count = 1, devices; }
void ibv_free_device_list(struct ibv_device **list) {}
const char *ibv_get_device_name(struct ibv_device *named) { return named->name; }
int ibv_close_device(struct ibv_context *context) { return release(context); }
struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) { return allocate(__func__, sizeof(struct ibv_pd)); }
int ibv_dealloc_pd(struct ibv_pd *pd) { return release(pd); }
int ibv_destroy_cq(struct ibv_cq *cq) { return release(cq); }
int ibv_destroy_qp(struct ibv_qp *qp) { return queue_pairs--, release(qp); }
int ibv_destroy_ah(struct ibv_ah *ah) { return release(ah); }

struct ibv_context *ibv_open_device(struct ibv_device *opened)
{
    struct ibv_context *context = allocate(__func__, sizeof *context);

    if (context)
        context->ops = (struct ibv_context_ops){.post_send = post_send, .poll_cq = poll_cq};
    return context;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *tag, struct ibv_comp_channel *channel,
                             int vector)
{
    return allocate(__func__, sizeof(struct ibv_cq));
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
    struct ibv_qp *qp;

    if (init->qp_type != IBV_QPT_UD || !init->send_cq || !init->recv_cq || !init->cap.max_send_wr)
        return errno = EINVAL, NULL;
    if ((qp = allocate(__func__, sizeof(struct qp))))
        qp->qp_num = ++queue_pairs;
    return qp;
}

/* The kernel's table of transitions, for datagram QPs. */
int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
    static const int needed[] = {
        [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, [IBV_QPS_RTS] = IBV_QP_SQ_PSN};

    if (attr->qp_state > IBV_QPS_RTS || (attr->qp_state && attr->qp_state != qp->state + 1) ||
        mask != (IBV_QP_STATE | needed[attr->qp_state]))
        return EINVAL;
    if (mask & IBV_QP_PORT)
        ((struct qp *)qp)->port = attr->port_num;
    if (mask & IBV_QP_SQ_PSN)
        ((struct qp *)qp)->psn = attr->sq_psn;
    qp->state = attr->qp_state;
    return 0;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    char dst[INET6_ADDRSTRLEN];
    struct ah *ah;

    if (!strcmp(inet_ntop(AF_INET6, &attr->grh.dgid, dst, sizeof dst), unreachable))
        return errno = ETIMEDOUT, NULL;
    if ((ah = allocate(__func__, sizeof *ah)))
        ah->attr = *attr;
    return (struct ibv_ah *)ah;
}
