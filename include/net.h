/* SPDX-License-Identifier: GPL-2.0 */

#include <linux/dim.h>
#include <linux/ethtool.h>
#include <linux/icmpv6.h>
#include <linux/if_arp.h>
#include <linux/inetdevice.h>
#include <linux/netdevice.h>
#include <linux/sched/signal.h>
#include <net/addrconf.h>
#include <net/arp.h>
#include <net/busy_poll.h>
#include <net/dst_metadata.h>
#include <net/genetlink.h>
#include <net/gro.h>
#include <net/gso.h>
#include <net/icmp.h>
#include <net/netdev_lock.h>
#include <net/netdev_queues.h>
#include <net/page_pool/helpers.h>
#include <net/rtnetlink.h>

static const netdev_features_t SYS_NETIF_F_GSO_UDP_L4 = NETIF_F_GSO_UDP_L4;
static const netdev_features_t SYS_NETIF_F_HIGHDMA = NETIF_F_HIGHDMA;
static const netdev_features_t SYS_NETIF_F_IP_CSUM = NETIF_F_IP_CSUM;
static const netdev_features_t SYS_NETIF_F_IPV6_CSUM = NETIF_F_IPV6_CSUM;
static const netdev_features_t SYS_NETIF_F_RXCSUM = NETIF_F_RXCSUM;
static const netdev_features_t SYS_NETIF_F_TSO = NETIF_F_TSO;
static const netdev_features_t SYS_NETIF_F_TSO6 = NETIF_F_TSO6;
static const netdev_features_t SYS_NETIF_F_SG = NETIF_F_SG;
static const netdev_features_t SYS_NETIF_F_VLAN_CHALLENGED = NETIF_F_VLAN_CHALLENGED;
static const u32 SYS_ETHTOOL_COALESCE_RX_USECS = ETHTOOL_COALESCE_RX_USECS;
static const u32 SYS_ETHTOOL_COALESCE_RX_MAX_FRAMES = ETHTOOL_COALESCE_RX_MAX_FRAMES;
static const u32 SYS_ETHTOOL_COALESCE_USE_ADAPTIVE_RX = ETHTOOL_COALESCE_USE_ADAPTIVE_RX;
static const u32 SYS_GSO_MAX_SIZE = GSO_MAX_SIZE;
static const u32 SYS_MAX_SKB_FRAGS = MAX_SKB_FRAGS;
static const size_t SYS_NETDEV_PRIV = ALIGN(sizeof(struct net_device), NETDEV_ALIGN);
static const gfp_t SYS_GFP_MEMALLOC = __GFP_MEMALLOC;
static const int SYS_CAP_NET_ADMIN = CAP_NET_ADMIN;

SYS_MEMBER(netlink_callback, args);
SYS_MEMBER(sk_buff, csum_offset);
SYS_MEMBER(sk_buff, csum_start);
SYS_MEMBER(sk_buff, destructor);
SYS_MEMBER(sk_buff, dev);
SYS_MEMBER(sk_buff, headers);
SYS_MEMBER(sk_buff, mac_header);
SYS_MEMBER(sk_buff, next);
SYS_MEMBER(sk_buff, protocol);

static inline void *sys_page_address(const struct page *page)
{
	return page_address(page);
}

static inline void sys_page_pool_return(struct page *page)
{
	page_pool_put_full_page(netmem_get_pp(page_to_netmem(page)), page, false);
}

/* The setters that bindgen makes for bit fields go a bit at a time. */
static inline void sys_skb_set_arrival(struct sk_buff *skb, u8 pkt_type, u8 ip_summed)
{
	skb->pkt_type = pkt_type;
	skb->ip_summed = ip_summed;
}

static inline bool sys_netdev_is_registered(const struct net_device *dev)
{
	return dev->reg_state == NETREG_REGISTERED;
}

static inline bool sys_netdev_is_unregistering(const struct net_device *dev)
{
	return dev->reg_state == NETREG_UNREGISTERING;
}

/* Deletes each device, of any namespace, whose table is ops. */
static inline void sys_netdev_delete_by_header_ops(const struct header_ops *ops)
{
	struct net_device *dev;
	struct net *net;
	LIST_HEAD(users);

	rtnl_lock();
	down_read(&net_rwsem);
	for_each_net(net)
		for_each_netdev(net, dev)
			if (dev->header_ops == ops)
				unregister_netdevice_queue(dev, &users);
	up_read(&net_rwsem);
	unregister_netdevice_many(&users);
	rtnl_unlock();
}

static inline void sys_netdev_disable_netpoll(struct net_device *dev)
{
	dev->priv_flags |= IFF_DISABLE_NETPOLL;
}

static inline void sys_net_dim(struct dim *dim, const struct dim_sample *sample)
{
	net_dim(dim, sample);
}

static inline void *sys_hh_header(struct hh_cache *hh, unsigned int len)
{
	return (u8 *)hh->hh_data + HH_DATA_OFF(len);
}

static inline void sys_hh_publish(struct hh_cache *hh, unsigned int len)
{
	smp_store_release(&hh->hh_len, len);
}

static inline bool sys_netdev_has_tstats(const struct net_device *dev)
{
	return dev->pcpu_stat_type == NETDEV_PCPU_STAT_TSTATS;
}

static inline bool sys_netdev_merges(const struct net_device *dev)
{
	return !netif_elide_gro(dev) && !(dev->features & NETIF_F_GRO_FRAGLIST);
}

static inline bool sys_holds_tx_lock(struct net_device *dev, unsigned int index)
{
	return netif_tx_owned(netdev_get_tx_queue(dev, index), smp_processor_id());
}

static inline bool sys_sk_is_connected(const struct sock *sk)
{
	return READ_ONCE(sk->sk_state) == TCP_ESTABLISHED;
}

/* Whether these members are in anonymous unions depends on the kernel, and only C need not know. */
typedef ssize_t (*sys_show_t)(struct device *, struct device_attribute *, char *);
typedef ssize_t (*sys_store_t)(struct device *, struct device_attribute *, const char *, size_t);
typedef umode_t (*sys_is_visible_t)(struct kobject *, struct attribute *, int);

static inline void sys_device_attr_set(struct device_attribute *attr, sys_show_t show,
				       sys_store_t store)
{
	attr->show = show;
	attr->store = store;
}

static inline void sys_attr_group_set(struct attribute_group *group, struct attribute **attrs,
				      sys_is_visible_t is_visible)
{
	group->attrs = attrs;
	group->is_visible = is_visible;
}

static inline void sys_sysfs_attr_set_key(struct attribute *attr, struct lock_class_key *key)
{
#ifdef CONFIG_DEBUG_LOCK_ALLOC
	attr->key = key;
#endif
}

static inline void sys_init_work(struct work_struct *work, work_func_t func)
{
	INIT_WORK(work, func);
}

/* The namespace after this one, or the first after NULL. */
static inline struct net *sys_next_net_rcu(struct net *net)
{
	return list_next_or_null_rcu(&net_namespace_list, net ? &net->list : &net_namespace_list,
				     struct net, list);
}

static inline struct net_device *sys_link_of_kind(struct net *net, int ifindex, const char *kind)
{
	struct net_device *dev = __dev_get_by_index(net, ifindex);

	return dev && dev->rtnl_link_ops && !strcmp(dev->rtnl_link_ops->kind, kind) ? dev : NULL;
}

static inline u32 sys_netlink_portid(const struct sk_buff *skb)
{
	return NETLINK_CB(skb).portid;
}

static inline bool sys_genl_dump_u64(struct netlink_callback *callback, int type, u64 *value)
{
	struct nlattr *attr = nlmsg_find_attr(callback->nlh, GENL_HDRLEN, type);

	return attr && nla_memcpy(value, attr, sizeof(*value)) == sizeof(*value);
}
