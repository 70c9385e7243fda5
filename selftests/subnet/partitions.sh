#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Children and parents follow the partitions that OpenSM sets.

# shellcheck source=selftests/lib/links.sh
. "${0%/*}/lib/links.sh"

# The port of h1 has the node's GUID plus one.
PARTITIONS+='
red=0x0001, ipoib: ALL=limited, 0x0002c90300000101=full;
blue=0x0002, ipoib, mtu=5: ALL=full;'

setup()
{
	hosts_up h1,node_guid=0x0002c90300000100 h2 h3
	child_add red 0x8001 1 h1 h2 h3
	child_add blue 0x8002 2 h1 h2
	wait_for running red h1 h2 h3
	wait_for running blue h1 h2
}

# partitions_add LINE: in addition to the usual ones, until clean-up.
partitions_add()
{
	defer sm_reload
	sm_reload "$PARTITIONS" "$1"
}

# key_at HCA INDEX PKEY
key_at() { file_is "/sys/class/infiniband/$1/ports/1/pkeys/$2" "$3"; }

# refused_by_pkey FROM TO ADDRESS: the ping reaches the HCA, which drops it.
refused_by_pkey()
{
	local drops

	fabric_counter "$2" drop_pkey drops
	not pings "$1" "$3" -W 1
	wait_for hca_count_reaches "$2" drop_pkey $((drops + 1))
}

full_member_reaches_limited_member()
{
	reaches_on 1 h1 h2
	streams h2 h1 10.1.0.1
	IFNAME=red "$TRAFFIC" reach h1 h3 239.1.0.1 1000
}

limited_members_do_not_reach_each_other()
{
	wait_for pings h3 10.1.0.1
	refused_by_pkey h2 h3 10.1.0.3
}

# Red on h1 and blue on h2 share an IP subnet here, so only the P_Key parts them.
partitions_are_isolated()
{
	reaches_on 2 h1 h2
	ip_on h1 "route add 10.2.0.2/32 dev red src 10.2.0.1"
	defer ip_on h1 "route del 10.2.0.2/32 dev red"
	# Otherwise Linux answers ARP on red for the address of blue.
	on h2 sysctl -qw net.ipv4.conf.red.arp_ignore=1
	not pings h1 10.2.0.2 -W 1
	ip_on h1 "neigh replace 10.2.0.2 lladdr $(net_get h2 blue address) dev red"
	defer ip_on h1 "neigh del 10.2.0.2 dev red"
	refused_by_pkey h1 h2 10.2.0.2
}

sysfs_child_carries_traffic()
{
	link_put h3 create_child 0x8002
	defer wait_for not test -e "$SYSFS/h3/class/net/ib0.8002"
	defer link_put h3 delete_child 0x8002
	ip link set ib0.8002 netns h3
	net_up h3 ib0.8002 2
	reaches_on 2 h3 h1
}

child_in_connected_mode()
{
	defer ip_on h1 "link set blue type ipoib mode datagram"
	defer ip_on h2 "link set blue type ipoib mode datagram"
	ip_on h1 "link set blue type ipoib mode connected"
	ip_on h2 "link set blue type ipoib mode connected"
	wait_for pings h1 10.2.0.2 -M "do" -s 60000
	wait_for hca_count_reaches h1 live_rc_qp 1
}

mtu_is_that_of_the_partition()
{
	local name

	for name in red blue; do
		put "$SYSFS/h1/class/net/$name/mtu" 2044
		net_is h1 "$name" mtu 2044
		put "$SYSFS/h1/class/net/$name/mtu" 4092
		expect_error "Invalid argument" put "$SYSFS/h1/class/net/$name/mtu" 4093
	done
	net_is h1 red mtu 2044
	net_is h1 blue mtu 4092
	wait_for pings h1 10.1.0.2 -M "do" -s $((2044 - 28))
	wait_for pings h1 10.2.0.2 -M "do" -s $((4092 - 28))
}

child_works_while_its_parent_is_down()
{
	defer wait_for running red h3
	defer ip_on h3 "link set ib0 up"
	ip_on h3 "link set ib0 down"
	wait_for net_is h3 red operstate down
	child_add blue 0x8002 2 h3
	reaches_on 2 h3 h1
	[[ $DRIVER == ipoib_rs ]] || return 0

	ip_on h3 "link set ib0 up"
	wait_for running red h3
	ip_on h3 "link set ib0 down"
	wait_for net_is h3 red operstate down
	running blue h3
	pings h3 10.2.0.1 -W 20
}

# mlx5_ib misses events while it registers a device, and ib_core's copy of the table then stays old.
key_arrives_without_an_event()
{
	port_set h1 pkey_events=0
	defer port_set h1 pkey_events=1
	partitions_add 'quiet=0x0009, ipoib: ALL=full;'
	wait_for grep -qx 0x8009 /sys/class/infiniband/h1/ports/1/pkeys/{1..9}
	child_add quiet 0x8009 9 h1 h2
	reaches_on 9 h1 h2
}

key_arrives_moves_and_is_withdrawn()
{
	child_add green 0x8003 3 h1 h2
	not pings h1 10.3.0.2 -W 1
	net_is h1 green carrier 0

	partitions_add 'green=0x0003, ipoib: ALL=full;'
	reaches_on 3 h1 h2

	not key_at h1 0 0x8003
	sm_reload "$PARTITIONS" 'green=0x0003, ipoib, indx0: ALL=full;'
	wait_for key_at h1 0 0x8003
	wait_for key_at h2 0 0x8003
	reaches_on 3 h1 h2

	sm_reload "$PARTITIONS" "green=0x0003, ipoib: $(port_guid h2)=full;"
	wait_for net_is h1 green carrier 0
	reaches_on 2 h1 h2

	sm_reload "$PARTITIONS" 'green=0x0003, ipoib: ALL=full;'
	reaches_on 3 h1 h2
}

# key_arrives_around_open SECONDS: the child is raised that long after OpenSM is told.
key_arrives_around_open()
{
	local key=$((0x8010 + RANDOM % 0x1000))

	ip_on h1 "link add link ib0 name late type ipoib pkey $key"
	defer ip_on h1 "link del late"
	partitions_add "late=$((key & 0x7fff)), ipoib: ALL=full;"
	pause "$1"
	put "$SYSFS/h1/class/net/late/flags" 0x1003
	wait_for running late h1
}

child_is_raised_before_the_subnet_manager()
{
	sm_stop
	host_add h4
	host_attach h4
	child_add blue 0x8002 2 h4
	pause $((FULL ? RANDOM % 6 : 0))
	net_is h4 blue carrier 0
	sm_start
	wait_for running blue h4
	reaches_on 2 h4 h1
}

broadcast_group_is_made_late()
{
	local joins

	partitions_add 'bare=0x0005: ALL=full;'
	child_add bare 0x8005 5 h1
	fabric_counter h1 sa_joins_sent joins
	wait_for hca_count_reaches h1 sa_joins_sent $((joins + 2))
	pause $((FULL ? 20 : 1))
	net_is h1 bare carrier 0
	expect "$(fabric_counter h1 sa_joins_sent) - $joins < 40" "joins back off"
	expect "$(log_count bare) < 10" "log lines"
	sm_reload "$PARTITIONS" 'bare=0x0005, ipoib: ALL=full;'
	wait_for running bare h1
}

# parent_has PKEY: as four digits.
parent_has()
{
	wait_for link_is h1 pkey "0x$1"
	wait_for link_is h2 pkey "0x$1"
	link_is h1 broadcast "00:ff:ff:ff:ff:12:40:1b:${1:0:2}:${1:2}:00:00:00:00:00:00:ff:ff:ff:ff"
	wait_for pings h1 "${NET4}2"
	# ib_ipoib stays in the groups of the old key.
	[[ $DRIVER == ib_ipoib ]] || "$TRAFFIC" reach h1 h2 ff02::1 100
}

parent_follows_index_0()
{
	local joins

	partitions_add 'first=0x0006, ipoib, indx0: ALL=full;'
	parent_has 8006

	net_add h1 heir 6 "link ib0 type ipoib"
	child_add absent 0x8077 7 h1
	wait_for running heir h1
	expect_in "$(on h1 ip -d link show heir)" "pkey 0x8006"
	net_is h1 absent carrier 0

	set_pkey h1 0 0
	wait_for key_at h1 0 0x0000
	wait_for link_is h1 carrier 0
	reaches_on 2 h1 h2
	pause 2
	fabric_counter h1 sa_joins_sent joins
	pause $((FULL ? 20 : 2))
	hca_count_is h1 sa_joins_sent "$joins"

	sm_reload "$PARTITIONS" 'second=0x0007, ipoib, indx0: ALL=full;'
	parent_has 8007
	expect_in "$(on h1 ip -d link show heir)" "pkey 0x8006"
}

first_key_changes_without_an_event()
{
	port_set h1 pkey_events=0
	defer port_set h1 pkey_events=1
	partitions_add 'third=0x000a, ipoib, indx0: ALL=full;'
	wait_for key_at h1 0 0x800a
	link_flap h1
	parent_has 800a
}

add_cases full_member_reaches_limited_member limited_members_do_not_reach_each_other \
	partitions_are_isolated sysfs_child_carries_traffic mtu_is_that_of_the_partition \
	child_in_connected_mode child_works_while_its_parent_is_down
add_case key_arrives_during_open key_arrives_around_open "0.$((RANDOM % 4))"
add_cases broadcast_group_is_made_late child_is_raised_before_the_subnet_manager
on_softib add_cases key_arrives_without_an_event
# These leave another key at index 0.
add_cases key_arrives_moves_and_is_withdrawn parent_follows_index_0
on_softib add_cases first_key_changes_without_an_event
run_cases "$@"
