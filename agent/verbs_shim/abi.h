/* The little of the verbs ABI that the shim needs, so that building it takes no RDMA headers.
 *
 * The structures that verbs allocates are declared only as far as their last field that is used here.
 * tests/shim/programs/abi_check.c compares every field and constant with rdma-core's headers.
 */
#pragma once

#include <stdint.h>

enum { QPS_RESET = 0, QPS_INIT = 1, QPS_RTR = 2, QPS_RTS = 3, QPS_SQD = 4, QPS_ERR = 6 };
enum { QPT_RC = 2, QPT_UC = 3 };
enum {
    QP_STATE = 1 << 0,
    QP_CUR_STATE = 1 << 1,
    QP_AV = 1 << 7,
    QP_DEST_QPN = 1 << 20,
    QP_RATE_LIMIT = 1 << 25,
};
enum { GID_TYPE_ROCE_V2 = 2 };
enum { EVENT_SQ_DRAINED = 5 };
enum { CMD_POST_SEND = 28 };

struct gid {
    _Alignas(uint64_t) uint8_t raw[16];
};

struct gid_entry {
    struct gid gid;
    uint32_t gid_index, port_num, gid_type, ndev_ifindex;
};

struct device {
    void *ops[2];
    int node_type, transport_type;
    char name[64];
};

struct context {
    struct device *device;
    struct {
        void *before[25], *post_send, *after[6];
    } ops;
    int cmd_fd, async_fd;
};

struct qp {
    struct context *context;
    void *qp_context, *pd, *send_cq, *recv_cq, *srq;
    uint32_t handle, qp_num;
    int state, qp_type;
};

struct ah_attr {
    struct {
        struct gid dgid;
        uint32_t flow_label;
        uint8_t sgid_index, hop_limit, traffic_class;
    } grh;
    uint16_t dlid;
    uint8_t sl, src_path_bits, static_rate, is_global, port_num;
};

struct qp_attr {
    int qp_state, cur_qp_state, path_mtu, path_mig_state;
    uint32_t qkey, rq_psn, sq_psn, dest_qp_num, qp_access_flags, cap[5];
    struct ah_attr ah_attr, alt_ah_attr;
    uint16_t pkey_index, alt_pkey_index;
    uint8_t en_sqd_async_notify, sq_draining, max_rd_atomic, max_dest_rd_atomic, min_rnr_timer, port_num;
    uint8_t timeout, retry_cnt, rnr_retry, alt_port_num, alt_timeout;
    uint32_t rate_limit;
};

struct qp_init_attr {
    void *qp_context, *send_cq, *recv_cq, *srq;
    uint32_t cap[5];
    int qp_type, sq_sig_all;
};

struct async_event {
    void *element;
    int event_type;
};

/* The kernel's ib_uverbs_cmd_hdr and ib_uverbs_post_send, as they are written to a device. */
struct post_send_command {
    uint32_t command;
    uint16_t in_words, out_words;
    uint64_t response;
    uint32_t qp_handle, wr_count, sge_count, wqe_size;
};
enum { KERNEL_SEND_WR_BYTES = 56 };
