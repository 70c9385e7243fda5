/* SPDX-License-Identifier: GPL-2.0 */

/* The input of bindgen where the test fabric is built too. */

#include "../../../include/bindings.h"

#include <linux/dma-direct.h>
#include <linux/hrtimer.h>
#include <linux/interrupt.h>
#include <linux/io.h>
#include <linux/netdevice.h>
#include <linux/platform_device.h>
#include <net/net_namespace.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_verbs.h>

static const u32 SYS_CORE_PORT_IB = RDMA_CORE_PORT_IBA_IB;
static const u32 SYS_CORE_PORT_ROCE = RDMA_CORE_PORT_IBA_ROCE;

SYS_MEMBER(rdma_ah_attr, ib);

static inline struct ib_device *sys_ib_alloc_device(size_t size)
{
	return _ib_alloc_device(size, &init_net);
}

static inline void sys_netdev_use_tstats(struct net_device *dev)
{
	dev->pcpu_stat_type = NETDEV_PCPU_STAT_TSTATS;
}

static inline void sys_skb_end_link_header(struct sk_buff *skb, unsigned int len, __be16 protocol)
{
	skb_reset_mac_header(skb);
	skb_pull(skb, len);
	skb->protocol = protocol;
}

static inline phys_addr_t sys_virt_to_phys(void *address)
{
	return virt_to_phys(address);
}
