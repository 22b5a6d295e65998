/* Compiles only if the shim's own declarations agree with rdma-core's and the kernel's headers. */
#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>
#include <stddef.h>

#include "abi.h"
#include "labels.h"

#define SAME(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #ours)
#define AT(ours, our_field, theirs, their_field, shift)                                   \
    SAME(offsetof(struct ours, our_field), offsetof(struct theirs, their_field) + shift); \
    SAME(sizeof((struct ours *)0)->our_field, sizeof((struct theirs *)0)->their_field)
#define FIELD(type, field) AT(type, field, ibv_##type, field, 0)
#define WHOLE(type) SAME(sizeof(struct type), sizeof(struct ibv_##type))
#define CONSTANT(name) SAME(name, IBV_##name)
#define HEADER(field) AT(post_send_command, field, ib_uverbs_cmd_hdr, field, 0)
#define BODY(field) AT(post_send_command, field, ib_uverbs_post_send, field, sizeof(struct ib_uverbs_cmd_hdr))

CONSTANT(QPS_RESET); CONSTANT(QPS_INIT); CONSTANT(QPS_RTR); CONSTANT(QPS_RTS); CONSTANT(QPS_SQD);
CONSTANT(QPS_ERR); CONSTANT(QPT_RC); CONSTANT(QPT_UC); CONSTANT(QP_STATE); CONSTANT(QP_CUR_STATE);
CONSTANT(QP_AV); CONSTANT(QP_DEST_QPN); CONSTANT(QP_RATE_LIMIT); CONSTANT(GID_TYPE_ROCE_V2);
CONSTANT(EVENT_SQ_DRAINED);

WHOLE(gid_entry); FIELD(gid_entry, gid); FIELD(gid_entry, gid_type);
FIELD(device, name);
FIELD(context, device); FIELD(context, ops); FIELD(context, ops.post_send); FIELD(context, cmd_fd);
FIELD(context, async_fd);
FIELD(qp, context); FIELD(qp, handle); FIELD(qp, qp_num); FIELD(qp, state); FIELD(qp, qp_type);
WHOLE(ah_attr); FIELD(ah_attr, grh.dgid); FIELD(ah_attr, grh.flow_label); FIELD(ah_attr, grh.sgid_index);
FIELD(ah_attr, is_global); FIELD(ah_attr, port_num);
WHOLE(qp_attr); FIELD(qp_attr, qp_state); FIELD(qp_attr, cur_qp_state); FIELD(qp_attr, dest_qp_num);
FIELD(qp_attr, ah_attr); FIELD(qp_attr, sq_draining); FIELD(qp_attr, rate_limit);
WHOLE(qp_init_attr);
WHOLE(async_event); FIELD(async_event, event_type);

SAME(CMD_POST_SEND, IB_USER_VERBS_CMD_POST_SEND);
SAME(KERNEL_SEND_WR_BYTES, sizeof(struct ib_uverbs_send_wr));
SAME(sizeof(struct post_send_command), sizeof(struct ib_uverbs_cmd_hdr) + sizeof(struct ib_uverbs_post_send));
HEADER(command); HEADER(in_words); HEADER(out_words);
BODY(response); BODY(qp_handle); BODY(wr_count); BODY(sge_count); BODY(wqe_size);

typedef int set_port(struct ibv_qp *, uint16_t);
SAME(__builtin_types_compatible_p(__typeof__(mlx5dv_modify_qp_udp_sport), set_port), 1);

int main(void)
{
    for (uint32_t label = 0; label <= LAST_LABEL; label++)
        if (port_of_label(label) != ibv_flow_label_to_udp_sport(label))
            return 1;
    for (uint32_t port = FIRST_PORT; port <= LAST_PORT; port++)
        if (!label_for_port(port) || ibv_flow_label_to_udp_sport(label_for_port(port)) != port)
            return 2;
    return 0;
}
