/* The move on soft-RoCE, which has no call for it: drain the send queue, change the flow label, resume. */
#pragma once

#include "registry.h"

/* Returns 0 or an errno. Either way the QP is sending again, unless it has failed by itself. */
int drain_and_relabel(const struct connected_qp *qp, uint16_t udp_sport);
