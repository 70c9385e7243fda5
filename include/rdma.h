/* SPDX-License-Identifier: GPL-2.0 */

#include <rdma/ib_cache.h>
#include <rdma/ib_cm.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_sa.h>
#include <rdma/ib_smi.h>
#include <rdma/ib_verbs.h>

static const u64 SYS_PATH_REC_DGID = be64_to_cpu(IB_SA_PATH_REC_DGID);
static const u64 SYS_PATH_REC_DLID = be64_to_cpu(IB_SA_PATH_REC_DLID);
static const u64 SYS_PATH_REC_SGID = be64_to_cpu(IB_SA_PATH_REC_SGID);
static const u64 SYS_PATH_REC_NUMB_PATH = be64_to_cpu(IB_SA_PATH_REC_NUMB_PATH);
static const u64 SYS_PATH_REC_TRAFFIC_CLASS = be64_to_cpu(IB_SA_PATH_REC_TRAFFIC_CLASS);
static const u64 SYS_PATH_REC_PKEY = be64_to_cpu(IB_SA_PATH_REC_PKEY);
static const u64 SYS_MCMEMBER_REC_MGID = be64_to_cpu(IB_SA_MCMEMBER_REC_MGID);
static const u64 SYS_MCMEMBER_REC_PORT_GID = be64_to_cpu(IB_SA_MCMEMBER_REC_PORT_GID);
static const u64 SYS_MCMEMBER_REC_PKEY = be64_to_cpu(IB_SA_MCMEMBER_REC_PKEY);
static const u64 SYS_MCMEMBER_REC_JOIN_STATE = be64_to_cpu(IB_SA_MCMEMBER_REC_JOIN_STATE);
static const u64 SYS_MCMEMBER_REC_QKEY = be64_to_cpu(IB_SA_MCMEMBER_REC_QKEY);
static const u64 SYS_MCMEMBER_REC_MTU_SELECTOR = be64_to_cpu(IB_SA_MCMEMBER_REC_MTU_SELECTOR);
static const u64 SYS_MCMEMBER_REC_MTU = be64_to_cpu(IB_SA_MCMEMBER_REC_MTU);
static const u64 SYS_MCMEMBER_REC_TRAFFIC_CLASS = be64_to_cpu(IB_SA_MCMEMBER_REC_TRAFFIC_CLASS);
static const u64 SYS_MCMEMBER_REC_RATE_SELECTOR = be64_to_cpu(IB_SA_MCMEMBER_REC_RATE_SELECTOR);
static const u64 SYS_MCMEMBER_REC_RATE = be64_to_cpu(IB_SA_MCMEMBER_REC_RATE);
static const u64 SYS_MCMEMBER_REC_SL = be64_to_cpu(IB_SA_MCMEMBER_REC_SL);
static const u64 SYS_MCMEMBER_REC_FLOW_LABEL = be64_to_cpu(IB_SA_MCMEMBER_REC_FLOW_LABEL);
static const u64 SYS_MCMEMBER_REC_HOP_LIMIT = be64_to_cpu(IB_SA_MCMEMBER_REC_HOP_LIMIT);
static const __be16 SYS_SMP_ATTR_PORT_INFO = IB_SMP_ATTR_PORT_INFO;
static const u64 SYS_SA_WELL_KNOWN_GUID = IB_SA_WELL_KNOWN_GUID;

SYS_MEMBER(ib_device, dev);
SYS_MEMBER(ib_mad_recv_buf, mad);
SYS_MEMBER(ib_recv_wr, wr_id);
SYS_MEMBER(ib_send_wr, wr_id);
SYS_MEMBER(ib_wc, wr_id);

static inline u16 sys_pkey_table_len(struct ib_device *device, u32 port)
{
	return device->port_data[port].immutable.pkey_tbl_len;
}
