/* An ordinary verbs program, which knows nothing of Hopsteer. It streams messages from rxe0 to rxe1 until the
 * file in its argument exists, and checks their order and every byte.
 *
 * With -DDLOPEN it is not linked to the library, and finds it as NCCL does.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#undef ibv_reg_mr

enum { IN_FLIGHT = 8, MESSAGE_WORDS = 375, GID_INDEX = 1, PAUSE_US = 60000 };

#define NEED(condition) ((condition) ? (void)0 : (printf("failed: %s\n", #condition), exit(1)))

#ifdef DLOPEN
static void *symbol(const char *name)
{
    static void *library;

    NEED(library || (library = dlopen("libibverbs.so", RTLD_NOW)));
    return dlvsym(library, name, "IBVERBS_1.1");
}
#define VERB(name) ((typeof(&name))symbol(#name))
#else
#define VERB(name) name
#endif

struct end {
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    union ibv_gid gid;
    uint64_t messages[2 * IN_FLIGHT][MESSAGE_WORDS];
};

static uint64_t word(uint64_t message, int index)
{
    return (message * MESSAGE_WORDS + index + 1) * 0x9E3779B97F4A7C15;
}

static void open_end(struct end *end, const char *name)
{
    struct ibv_device **device = VERB(ibv_get_device_list)(NULL);
    struct ibv_context *context;
    struct ibv_pd *pd;

    while (*device && strcmp(VERB(ibv_get_device_name)(*device), name))
        device++;
    NEED(*device && (context = VERB(ibv_open_device)(*device)));
    NEED(pd = VERB(ibv_alloc_pd)(context));
    NEED(end->mr = VERB(ibv_reg_mr)(pd, end->messages, sizeof end->messages, IBV_ACCESS_LOCAL_WRITE));
    NEED(end->cq = VERB(ibv_create_cq)(context, 4 * IN_FLIGHT, NULL, NULL, 0));
    NEED(!VERB(ibv_query_gid)(context, 1, GID_INDEX, &end->gid));
    struct ibv_qp_init_attr init = {
        .send_cq = end->cq, .recv_cq = end->cq, .cap = {IN_FLIGHT, 2 * IN_FLIGHT, 1, 1}, .qp_type = IBV_QPT_RC};
    NEED(end->qp = VERB(ibv_create_qp)(pd, &init));
}

static void connect_end(struct end *end, const struct end *peer)
{
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .port_num = 1,
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = peer->qp->qp_num,
        .ah_attr = {.is_global = 1, .port_num = 1, .grh = {peer->gid, .sgid_index = GID_INDEX, .hop_limit = 64}},
        .min_rnr_timer = 12,
        .timeout = 18,
        .retry_cnt = 7,
        .rnr_retry = 7,
    };

    NEED(!VERB(ibv_modify_qp)(end->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    attr.qp_state = IBV_QPS_RTR;
    NEED(!VERB(ibv_modify_qp)(end->qp, &attr,
                              IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    attr.qp_state = IBV_QPS_RTS;
    NEED(!VERB(ibv_modify_qp)(end->qp, &attr,
                              IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                                  IBV_QP_MAX_QP_RD_ATOMIC));
}

static uint64_t *buffer(struct end *end, uint64_t message)
{
    return end->messages[message % (2 * IN_FLIGHT)];
}

static struct ibv_sge segment(struct end *end, uint64_t message)
{
    return (struct ibv_sge){(uintptr_t)buffer(end, message), sizeof end->messages[0], end->mr->lkey};
}

static void expect(struct end *end, uint64_t message)
{
    struct ibv_sge sge = segment(end, message);
    struct ibv_recv_wr request = {.wr_id = message, .sg_list = &sge, .num_sge = 1}, *bad;

    NEED(!ibv_post_recv(end->qp, &request, &bad));
}

static void send_message(struct end *end, uint64_t message)
{
    struct ibv_sge sge = segment(end, message);
    struct ibv_send_wr *bad, request = {
        .wr_id = message, .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};

    for (int index = 0; index < MESSAGE_WORDS; index++)
        buffer(end, message)[index] = word(message, index);
    NEED(!ibv_post_send(end->qp, &request, &bad));
}

static int completes(struct end *end, uint64_t message, struct ibv_wc *wc)
{
    int count = ibv_poll_cq(end->cq, 1, wc);

    NEED(!count || (count == 1 && wc->status == IBV_WC_SUCCESS && wc->wr_id == message));
    return count;
}

int main(int argc, char **argv)
{
    static struct end sender, receiver;
    uint64_t sent = 0, acknowledged = 0, received = 0;
    struct ibv_wc wc;

    NEED(argc == 2);
    setlinebuf(stdout);
    open_end(&sender, "rxe0");
    open_end(&receiver, "rxe1");
    usleep(1000000); /* as a job that loads its model before it connects */
    connect_end(&sender, &receiver);
    connect_end(&receiver, &sender);
    for (int message = 0; message < 2 * IN_FLIGHT; message++)
        expect(&receiver, message);
    printf("QP %u sends to QP %u\n", sender.qp->qp_num, receiver.qp->qp_num);
    for (int is_ending = 0; !is_ending || acknowledged < sent || received < sent; usleep(PAUSE_US)) {
        is_ending = is_ending || access(argv[1], F_OK) == 0;
        while (completes(&sender, acknowledged, &wc))
            acknowledged++;
        for (; completes(&receiver, received, &wc); expect(&receiver, received++ + 2 * IN_FLIGHT)) {
            NEED(wc.byte_len == sizeof receiver.messages[0]);
            for (int index = 0; index < MESSAGE_WORDS; index++)
                NEED(buffer(&receiver, received)[index] == word(received, index));
        }
        if (!is_ending && sent < acknowledged + IN_FLIGHT)
            send_message(&sender, sent++);
    }
    NEED(!VERB(ibv_destroy_qp)(sender.qp) && !VERB(ibv_destroy_qp)(receiver.qp));
    printf("%lu messages intact\n", received);
}
