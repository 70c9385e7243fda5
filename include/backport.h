/* SPDX-License-Identifier: GPL-2.0 */

/*
 * Every difference in C between Linux 7.3 and the other kernels. rust/backport/features.txt says
 * what each LACKS_ name stands for. For 7.3, only the #else branches remain.
 */

#include <linux/dim.h>
#include <linux/hrtimer.h>
#include <linux/module.h>
#include <linux/netdevice.h>
#include <net/dst.h>
#include <net/genetlink.h>
#include <net/netdev_lock.h>
#include <net/page_pool/helpers.h>
#include <net/rtnetlink.h>
#include <rdma/ib_verbs.h>

#ifdef LACKS_rust_formatting
void sys_netdev_log(const char *level, const struct net_device *dev, const void *args);
#else
static inline void sys_netdev_log(const char *level, const struct net_device *dev, const void *args)
{
	netdev_printk(level, dev, "%pA\n", args);
}
#endif

#ifdef LACKS_gro_node
SYS_MEMBER_AT(struct napi_struct, napi_struct, gro_bitmask, gro_bitmask);
SYS_MEMBER_AT(struct napi_struct, napi_struct, gro_rx_count, rx_count);
#else
SYS_MEMBER_AT(struct napi_struct, napi_struct, gro_bitmask, gro.bitmask);
SYS_MEMBER_AT(struct napi_struct, napi_struct, gro_rx_count, gro.rx_count);
#endif

#ifdef LACKS_gro_ipv4_max_size
SYS_MEMBER_AT(struct net_device, net_device, gro_ipv4_max_size, gro_max_size);
#else
SYS_MEMBER(net_device, gro_ipv4_max_size);
#endif

#ifdef LACKS_netmem_fragments
SYS_MEMBER_AT(skb_frag_t, skb_frag_t, page, bv_page);
SYS_MEMBER_AT(skb_frag_t, skb_frag_t, offset, bv_offset);
SYS_MEMBER_AT(skb_frag_t, skb_frag_t, len, bv_len);
#else
SYS_MEMBER_AT(skb_frag_t, skb_frag_t, page, netmem);
SYS_MEMBER_AT(skb_frag_t, skb_frag_t, offset, offset);
SYS_MEMBER_AT(skb_frag_t, skb_frag_t, len, len);
#endif

#ifdef LACKS_unsigned_path_count
typedef int sys_path_count;
#else
typedef unsigned int sys_path_count;
#endif

/* A provider takes the requests for hardware timestamps in whichever way its kernel makes them. */
static inline void sys_inherit_timestamping(struct net_device_ops *ours, const struct net_device_ops *theirs)
{
	ours->ndo_eth_ioctl = theirs->ndo_eth_ioctl;
#ifdef LACKS_hwtstamp_ops
#else
	ours->ndo_hwtstamp_get = theirs->ndo_hwtstamp_get;
	ours->ndo_hwtstamp_set = theirs->ndo_hwtstamp_set;
#endif
}

/* The device with the lowest index from this one up, which it then gives. RCU is held. */
static inline struct net_device *sys_next_netdev(struct net *net, unsigned long *ifindex)
{
#ifdef LACKS_dev_by_index
	struct net_device *dev, *next = NULL;

	for_each_netdev_rcu(net, dev)
		if (dev->ifindex >= *ifindex && (!next || dev->ifindex < next->ifindex))
			next = dev;
	if (next)
		*ifindex = next->ifindex;
	return next;
#else
	return xa_find(&net->dev_by_index, ifindex, ULONG_MAX, XA_PRESENT);
#endif
}

static inline u8 sys_genl_dump_command(struct netlink_callback *callback)
{
#ifdef LACKS_genl_info_dump
	return ((struct genlmsghdr *)nlmsg_data(callback->nlh))->cmd;
#else
	return genl_info_dump(callback)->genlhdr->cmd;
#endif
}

/* A pool without a device maps nothing. */
static inline struct page_pool *sys_page_pool_create(struct device *dev, u32 order, u32 count, bool parts)
{
	struct page_pool_params params = {
		.flags = dev ? PP_FLAG_DMA_MAP | PP_FLAG_DMA_SYNC_DEV : 0,
		.order = order,
		.pool_size = count,
		.nid = NUMA_NO_NODE,
		.dev = dev,
		.dma_dir = DMA_FROM_DEVICE,
		.max_len = PAGE_SIZE << order,
	};

#ifdef PP_FLAG_PAGE_FRAG
	/* Such a pool gives only parts of pages, and any other only whole ones. */
	params.flags |= parts ? PP_FLAG_PAGE_FRAG : 0;
#endif
	return page_pool_create(&params);
}

/*
 * Without symbol versions, the loader would link us to an ib_core that has replaced the kernel's own,
 * such as that of an OFED, whose structures differ. Only a build for the kernel's own gets here.
 */
static inline bool sys_ib_core_is_foreign(void)
{
#if defined(MODULE) && !defined(CONFIG_MODVERSIONS)
	struct kobject *kobj = kset_find_obj(THIS_MODULE->mkobj.kobj.kset, "ib_core");
	struct module *core = kobj ? container_of(kobj, struct module_kobject, kobj)->mod : NULL;
	bool foreign = core && test_bit(TAINT_OOT_MODULE, &core->taints);

	kobject_put(kobj);
	return foreign;
#else
	return false;
#endif
}

#ifdef LACKS_napi_locked
/* RTNL is the only lock of a device. */
#define netdev_lock(dev) ((void)0)
#define netdev_unlock(dev) ((void)0)
static inline void napi_enable_locked(struct napi_struct *napi) { napi_enable(napi); }
static inline void napi_disable_locked(struct napi_struct *napi) { napi_disable(napi); }
static inline void netif_napi_del_locked(struct napi_struct *napi) { netif_napi_del(napi); }

static inline void netif_napi_add_locked(struct net_device *dev, struct napi_struct *napi,
					 int (*poll)(struct napi_struct *, int))
{
	netif_napi_add(dev, napi, poll);
}
#endif

#ifdef LACKS_napi_config
static inline void netif_napi_add_config_locked(struct net_device *dev, struct napi_struct *napi,
						int (*poll)(struct napi_struct *, int), int index)
{
	netif_napi_add_locked(dev, napi, poll);
}
#endif

#ifdef LACKS_lock_ops
static inline bool netdev_need_ops_lock(const struct net_device *dev) { return false; }
static inline void netdev_lock_ops(struct net_device *dev) {}
static inline void netdev_unlock_ops(struct net_device *dev) {}
#endif

#ifdef LACKS_lock_ops_to_full
static inline void netdev_lock_ops_to_full(struct net_device *dev)
{
	if (!netdev_need_ops_lock(dev))
		netdev_lock(dev);
}

static inline void netdev_unlock_full_to_ops(struct net_device *dev)
{
	if (!netdev_need_ops_lock(dev))
		netdev_unlock(dev);
}
#endif

#ifdef LACKS_alloc_device_net
#define _ib_alloc_device(size, net) _ib_alloc_device(size)
#endif

#ifdef LACKS_dim_by_pointer
#define net_dim(dim, sample) net_dim(dim, *(sample))
#endif

#ifdef LACKS_dma_dev_need_sync
static inline bool dma_dev_need_sync(const struct device *dev) { return true; }
#endif

#ifdef LACKS_hrtimer_setup
static inline void hrtimer_setup(struct hrtimer *timer, enum hrtimer_restart (*function)(struct hrtimer *),
				 clockid_t clock, enum hrtimer_mode mode)
{
	hrtimer_init(timer, clock, mode);
	timer->function = function;
}
#endif

#ifdef LACKS_hwtstamp_nobpf
enum { SKBTX_HW_TSTAMP_NOBPF = SKBTX_HW_TSTAMP };
#endif

#ifdef LACKS_netif_get_flags
static inline unsigned int netif_get_flags(const struct net_device *dev) { return dev_get_flags(dev); }
#endif

#ifdef LACKS_netif_set_mtu
static inline int netif_set_mtu(struct net_device *dev, int mtu) { return dev_set_mtu(dev, mtu); }
#endif

#ifdef LACKS_netif_tx_owned
#define netif_tx_owned(txq, cpu) (READ_ONCE((txq)->xmit_lock_owner) == (cpu))
#endif

#ifdef LACKS_netmem_get_pp
#define page_to_netmem(page) (page)
#define netmem_get_pp(page) ((page)->pp)
#endif

#ifdef LACKS_newlink_params
struct rtnl_newlink_params {
	struct net *link_net;
	struct nlattr **tb, **data;
};

static inline struct net *rtnl_newlink_link_net(struct rtnl_newlink_params *params) { return params->link_net; }
#endif

#ifdef LACKS_queue_set_napi
enum netdev_queue_type { NETDEV_QUEUE_TYPE_RX, NETDEV_QUEUE_TYPE_TX };

static inline void netif_queue_set_napi(struct net_device *dev, unsigned int index,
					enum netdev_queue_type type, struct napi_struct *napi) {}
static inline void sys_napi_share_irq(struct napi_struct *napi, unsigned int queue) {}
#else
#include <net/netdev_rx_queue.h>

/* netif_napi_set_irq() could take the interrupt's affinity notifier from the queue's own instance. */
static inline void sys_napi_share_irq(struct napi_struct *napi, unsigned int queue)
{
	struct napi_struct *owner = NULL;

	if (queue < napi->dev->real_num_rx_queues)
		owner = __netif_get_rx_queue(napi->dev, queue)->napi;
	if (owner)
		napi->irq = owner->irq;
}
#endif

#ifdef LACKS_rdma_dev_net
static inline struct net *rdma_dev_net(struct ib_device *dev) { return read_pnet(&dev->coredev.rdma_net); }
#endif

#ifdef LACKS_speed_event
/* No event has this number. */
enum { IB_EVENT_DEVICE_SPEED_CHANGE = 0x7fffffff };
#endif

#ifdef LACKS_xmit_set_more
static inline void netdev_xmit_set_more(bool more) { __this_cpu_write(softnet_data.xmit.more, more); }
#endif
