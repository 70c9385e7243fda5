/* SPDX-License-Identifier: GPL-2.0 */

#include <linux/dma-direct.h>
#include <linux/interrupt.h>
#include <linux/io.h>
#include <net/net_namespace.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_verbs.h>

static const u32 SYS_CORE_PORT_IB = RDMA_CORE_PORT_IBA_IB;
static const u32 SYS_CORE_PORT_ROCE = RDMA_CORE_PORT_IBA_ROCE;

static inline void *sys_phys_to_virt(phys_addr_t address)
{
	return phys_to_virt(address);
}
