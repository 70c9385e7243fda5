#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# "ipoibstat --check" names the first broken step on the way to a peer, and what to do.

# shellcheck source=selftests/lib/links.sh
. "${0%/*}/lib/links.sh"
# shellcheck source=selftests/lib/ipoibstat.sh
. "$LIB/ipoibstat.sh"

PARTITIONS+='
red=0x0001, ipoib: ALL=full;
limited=0x0002, ipoib: ALL=limited;
groupless=0x0003: ALL=full;
closed=0x0004, ipoib: SELF=full;'

setup()
{
	ours_only
	hosts_up h1 h2
}

# afresh: both hosts forget each other now, and are healthy again after clean-up.
afresh()
{
	defer reaches h1 h2
	defer wait_for has_carrier h1 h2
	link_flap h1 h2
}

connected_mode()
{
	defer set_mode datagram "$@"
	set_mode connected "$@"
}

# newcomer HOST: until clean-up, a host whose port has no path to another, nor another to it.
newcomer()
{
	host_add "$1" "node_guid=0x0002c903000${1#h}0000"
	host_attach "$1"
	wait_for has_carrier "$1"
}

replug()
{
	cable_pull h1
	wait_for link_is h1 carrier 0
	cable_plug h1 "$@"
	sm_reload
}

# One run, with nothing known beforehand.
resolves_what_is_missing()
{
	afresh
	ipoibstat --json --timeout "$PATIENCE" --check "${NET4}2" | jq -e '.[0] | .ok and .interface == "ib0"
		and (.steps | map(.step) == ["link", "group", "route", "neighbour", "path", "connection", "echo", "mtu"])
		and (.steps | map(.result) == ["ok", "ok", "ok", "ok", "ok", "skipped", "ok", "ok"])'
	passes "${NET6}2" "packets of 2044 bytes pass"
}

passes_in_connected_mode()
{
	connected_mode h1 h2
	passes "${NET4}2" "open, after" "packets of 65520 bytes pass"
}

takes_any_name_of_a_peer()
{
	afresh
	# With no address known, a GUID or a GID stands for the link-local address.
	passes "$(port_guid h2)" "(fe80::"
	passes "$(port_gid h2)"
	name_host "${NET4}2" node2
	passes node2 "node2 (${NET4}2): ok"
	passes "$(port_lid h2)" "(${NET4}2): ok"
	exits 3 "smpquery nodeinfo 777" ipoibstat --check 777
	exits 3 "no host has that name" ipoibstat --check nobody.invalid
}

needs_no_privilege()
{
	afresh
	drop_privilege
	passes "${NET4}2" "answers a UDP probe" "packets of 2044 bytes arrive"
	passes "${NET6}2" "answers a UDP probe" "packets of 2044 bytes arrive"
	defer on h1 sysctl -qw net.ipv4.ping_group_range='1 0'
	on h1 sysctl -qw net.ipv4.ping_group_range='0 65534'
	passes "${NET4}2" "2044 bytes pass"
}

known_peer_is_gone_without_privilege()
{
	afresh
	reaches h1 h2
	know_peer h1 "${NET4}2" "$(link_get h2 address)"
	defer cable_plug h2
	cable_pull h2
	drop_privilege
	reports 1 "broken at echo" "does not answer a UDP probe" -- "${NET4}2"
}

follows_a_gateway()
{
	ip_on h2 "address add 198.51.100.1/32 dev lo"
	defer ip_on h2 "address del 198.51.100.1/32 dev lo"
	ip_on h1 "route add 198.51.100.0/24 via ${NET4}2"
	defer ip_on h1 "route del 198.51.100.0/24"
	passes 198.51.100.1 "through the gateway ${NET4}2"
}

interface_down()
{
	afresh
	defer ip_on h1 "link set ib0 up"
	ip_on h1 "link set ib0 down"
	breaks_at link "${NET4}2" "ip link set ib0 up"
}

cable_out()
{
	afresh
	defer cable_plug h1
	cable_pull h1
	breaks_at link "${NET4}2" "Check the cable"
}

no_subnet_manager()
{
	afresh
	defer sm_start
	sm_stop
	cable_pull h1
	cable_plug h1
	breaks_at link "${NET4}2" "no subnet manager has activated the port" opensm
}

subnet_manager_has_died()
{
	afresh
	newcomer h3
	defer sm_start
	sm_stop
	breaks_at neighbour "${NET4}3" "gets no path to us from the subnet manager" sminfo
	know_peer h1 "${NET4}3" "$(link_get h3 address)"
	breaks_at path "${NET4}3" "or the subnet manager has stopped" sminfo
}

# is_in_no_group HOST
is_in_no_group()
{
	local records

	records=$(sa MCMR --gid "$(port_gid "$1")") && [[ $records != *MGID* ]]
}

comes_up_after_the_manager_has_died()
{
	afresh
	ip_on h1 "link set ib0 down"
	# Until ib_core has sent the leave, it would grant a new join by itself.
	wait_for is_in_no_group h1
	defer sm_start
	sm_stop
	ip_on h1 "link set ib0 up"
	breaks_at group "${NET4}2" "the SA does not answer" sminfo
}

known_path_passes_only_while_the_peer_answers()
{
	afresh
	introduce h1 h2
	defer link_flap h1 h2
	reaches h1 h2
	defer sm_start
	sm_stop
	wait_for reports 1 "${NET4}2: ok" "this node (ib0): broken at manager" -- "${NET4}2"
	defer cable_plug h2
	cable_pull h2
	reports 1 "${NET4}2: broken at" -- "${NET4}2"
}

path_queries_are_lost()
{
	newcomer h4
	defer fault_clear h1
	fault_sa_path h1 drop
	breaks_at path "${NET4}4" "the SA does not answer the path query" sminfo
}

pkey_not_in_the_table()
{
	child_add child 0x8009 1 h1
	breaks_at link 10.1.0.2 "P_Key 0x8009 is not in the port's table" partitions.conf
}

peer_has_another_pkey()
{
	child_add child 0x8001 1 h1
	child_add child 0xffff 1 h2
	on h2 sysctl -qw net.ipv4.conf.all.arp_ignore=1
	breaks_at neighbour 10.1.0.2 "it is not in partition 0x8001" "compare the P_Key"
}

both_are_limited_members()
{
	child_add child 0x8002 1 h1 h2
	breaks_at neighbour 10.1.0.2 "as a limited member" "cannot reach another limited member" "full member in"
	expect_in "$(ipoibstat child)" "limited member"
}

# This is what a partitions.conf with no rule for the default partition does to hosts that are talking.
default_partition_becomes_limited()
{
	afresh
	introduce h1 h2
	reaches h1 h2
	defer wait_for holds '.membership == "full"'
	defer sm_reload
	sm_reload 'red=0x0001, ipoib: ALL=full;'
	wait_for holds '.membership == "limited"'
	wait_for not pings h1 "${NET4}2"
	wait_for reports 1 "cannot reach another limited member" "Default=0x7fff, ipoib: ALL=full;" -- "${NET4}2"
}

partition_has_no_group()
{
	child_add child 0x8003 1 h1
	breaks_at group 10.1.0.2 "partition 0x8003 has no broadcast group" '"ipoib" flag'
}

# The SA's answer is the same as for a group that does not exist.
port_is_not_admitted_to_the_group()
{
	defer set_pkey h1 9 0
	set_pkey h1 9 0x8004
	child_add child 0x8004 1 h1
	breaks_at group 10.1.0.2 "or the SA does not admit this port to it" "among its members"
}

group_too_large_for_the_port()
{
	afresh
	defer replug mtu=4096
	replug mtu=1024
	breaks_at group "${NET4}2" "the group's MTU, 2048, is above the port's, 1024" mtu=
}

group_too_fast_for_the_port()
{
	afresh
	defer replug width=4x speed=edr
	replug width=1x speed=sdr
	breaks_at group "${NET4}2" "the group's rate, 10 Gb/s, is above the port's, 2.5 Gb/s" rate=
}

no_route()
{
	breaks_at route 203.0.113.1 "there is no route"
	ip_on h1 "route add 203.0.113.0/24 dev lo"
	defer ip_on h1 "route del 203.0.113.0/24"
	breaks_at route 203.0.113.1 "through lo, not ib0"
}

peer_is_gone()
{
	afresh
	reaches h1 h2
	know_peer h1 "${NET4}2" "$(link_get h2 address)"
	defer cable_plug h2
	cable_pull h2
	breaks_at echo "${NET4}2" "it has gone since" firewall
	link_flap h1
	breaks_at neighbour "${NET4}2" "does not answer ARP: it is down"
}

port_is_not_on_the_fabric()
{
	local address

	address=$(link_get h2 address)
	know_peer h1 "${NET4}77" "${address%:*:*}:77:77"
	breaks_at path "${NET4}77" "the peer's port has left the fabric," ibnetdiscover
}

# neighbour_table_is_full 4|6: with a limit of zero, the table takes no new entry.
neighbour_table_is_full()
{
	local address

	address=$(address_of "$1" h2)
	afresh
	put_for_now "/proc/sys/net/ipv$1/neigh/default/gc_thresh3" 0
	link_flap h1 h2
	breaks_at neighbour "$address" "this host's neighbour table is full" "net.ipv$1.neigh.default.gc_thresh3"
	drop_privilege
	breaks_at neighbour "$address" "this host's neighbour table is full"
}

# The rule lets the route be looked up, and refuses only the UDP probes.
this_host_refuses_to_send()
{
	afresh
	ip_on h1 "rule add ipproto udp dport 9 prohibit"
	defer ip_on h1 "rule del ipproto udp dport 9 prohibit"
	drop_privilege
	breaks_at route "${NET4}2" "this host cannot send to ${NET4}2: Permission denied"
}

# h1 believes that an address of h2 is on another port, until it asks again.
address_has_left_the_port()
{
	local address

	afresh
	address=$(link_get h2 address)
	defer on h1 sysctl -qw net.ipv4.neigh.ib0.{delay_first_probe_time=5,ucast_solicit=3}
	on h1 sysctl -qw net.ipv4.neigh.ib0.{delay_first_probe_time=1,ucast_solicit=0}
	ip_on h1 "neigh replace ${NET4}2 lladdr ${address%:*:*:*:*:*:*:*:*}:00:02:c9:03:00:77:00:01 dev ib0 nud stale"
	exits 1 "${NET4}2 has moved to GUID $(port_guid h2)" ipoibstat --timeout "$PATIENCE" --check 0x0002c90300770001
}

# connection_fails refuse|drop TEXT
connection_fails()
{
	afresh
	defer fault_clear h2
	fault_cm_req h2 "$1"
	connected_mode h1
	breaks_at connection "${NET4}2" "$2"
}

peer_takes_no_connections()
{
	local address

	afresh
	connected_mode h1
	address=$(link_get h2 address)
	know_peer h1 "${NET4}2" "00${address:2}"
	passes "${NET4}2" "warning  the peer takes no connections" "only 2044 of the interface's 65520 bytes"
}

large_packets_are_lost()
{
	defer fault_clear h1
	fault_drop_over h1 1100
	breaks_at mtu "${NET4}2" "small packets pass, but those of 2044 bytes are lost"
	drop_privilege
	breaks_at mtu "${NET4}2" "small packets pass, but those of 2044 bytes are lost"
}

unequal_mtus()
{
	afresh
	defer link_put h2 mtu 2044
	link_put h2 mtu 1500
	breaks_at mtu "${NET4}2" "the peer's MTU is 1500, and ours is 2044" "same mode and MTU"
	breaks_at mtu "${NET6}2" "the peer's MTU is 1500, and ours is 2044"
	defer link_put h1 mtu 2044
	link_put h1 mtu 1400
	passes "${NET4}2" "warning  the peer's MTU is 1500, and ours is 1400"
}

# OpenSM makes these groups itself, and so uses up the switch's 4096 multicast LIDs.
no_multicast_lids_left()
{
	defer reaches h1 h2
	defer sm_restart
	sm_reload "$PARTITIONS" "filler=0x0005:" "$(printf 'mgid=ff12::1:%x\n' {1..4096})" "ALL=full;"
	wait_for grep -q 'get_new_mlid failed' "$WORK/opensm.log"
	ip_on h2 "address add ${NET6}77/64 dev ib0"
	ip_on h1 "address add ${NET6}76/64 dev ib0"
	breaks_at neighbour "${NET6}77" "ff12:601b:ffff::1:ff00:77" "no multicast LID left," saquery
	passes "${NET4}2" "warning  in the broadcast group, but not in ff12:601b:ffff::1:ff00:76"
}

add_cases resolves_what_is_missing passes_in_connected_mode takes_any_name_of_a_peer needs_no_privilege \
	follows_a_gateway interface_down cable_out no_subnet_manager subnet_manager_has_died \
	comes_up_after_the_manager_has_died pkey_not_in_the_table peer_has_another_pkey \
	both_are_limited_members partition_has_no_group \
	no_route peer_is_gone port_is_not_on_the_fabric peer_takes_no_connections unequal_mtus \
	known_peer_is_gone_without_privilege known_path_passes_only_while_the_peer_answers \
	default_partition_becomes_limited this_host_refuses_to_send address_has_left_the_port
add_case arp_table_is_full neighbour_table_is_full 4
add_case ipv6_neighbour_table_is_full neighbour_table_is_full 6
on_softib add_cases port_is_not_admitted_to_the_group group_too_large_for_the_port \
	group_too_fast_for_the_port path_queries_are_lost large_packets_are_lost
on_softib add_case connection_is_rejected connection_fails refuse "the peer rejects the connection"
on_softib add_case connection_is_ignored connection_fails drop "does not answer the connection request"
on_softib add_cases no_multicast_lids_left
run_cases "$@"
