#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# An administrator's commands against joins, queries, port events and each other.

# shellcheck source=selftests/lib/faults.sh
. "${0%/*}/lib/faults.sh"

setup()
{
	quick_stack
	hosts_up h1 h2
	on h1 sysctl -q net.ipv4.igmp_max_memberships=1000
	GROUP_COUNT=$((FULL ? 200 : 40))
}

# groups add|del: on h1, from 239.2.0.1 up.
groups()
{
	local n

	for ((n = 1; n <= GROUP_COUNT; n++)); do
		echo "address $1 239.2.0.$n/32 dev ib0 autojoin"
	done | on h1 ip -batch -
}

groups_for_now()
{
	groups add
	defer groups del
}

reregister()
{
	port_reregister h1
	pause 0.2
}

joins_and_leaves_during_reregistration()
{
	local n

	keep reregister
	for ((n = $(repeats 2); n; n--)); do
		scoped groups_for_now
	done
	groups_for_now
	enough
	wait_for sa_agrees_with_the_stack h1
}

down_right_after_up()
{
	local n

	groups_for_now
	for ((n = $(repeats 10); n; n--)); do
		returns link_down h1
		link_up h1
		pause "0.0$((n % 6))"
	done
	healthy h1 h2
}

join_reply_arrives_during_down()
{
	local n held down

	defer mend
	for ((n = $(repeats 3); n; n--)); do
		link_down h1
		wait_for member_of_nothing h1
		fabric_counter h1 mads_held held
		fault_sa_join h1 hold
		link_up h1
		wait_for hca_count_reaches h1 mads_held $((held + 1))
		link_down h1 &
		down=$!
		pause "0.0$((n % 3))"
		fault_sa_join h1 pass
		ended "$down"
		link_is h1 operstate down
	done
	link_up h1
	healthy h1 h2
}

# all_but_one_joined: the SA lists h1 in every group of "groups" but the first.
all_but_one_joined()
{
	(($(memberships h1 | grep -c ^ff12401bffff0000000000000f02) == GROUP_COUNT - 1))
}

one_unanswered_join_holds_up_no_other()
{
	defer mend
	link_down h1
	wait_for member_of_nothing h1
	fault_sa_group h1 ff12:401b:ffff::f02:1
	fault_sa_join h1 drop
	groups_for_now
	link_up h1
	wait_for has_carrier h1
	wait_for all_but_one_joined
	mend
	wait_for sa_agrees_with_the_stack h1
}

# on_each_cpu COMMAND...: at once.
on_each_cpu()
{
	local cpu pids=()

	for ((cpu = $(nproc) - 1; cpu >= 0; cpu--)); do
		(taskset -pc "$cpu" "$BASHPID" >/dev/null && "$@") &
		pids+=($!)
	done
	for cpu in "${pids[@]}"; do
		ended "$cpu"
	done
}

sprayed_groups_joined()
{
	on h1 "$HELPERS/ipoibstat" --json ib0 |
		jq -e '[.[0].groups[] | select(.state == "joined" and (.gid | contains(":f10:")))][19]'
}

sprayed_groups_left()
{
	local all

	all=$(memberships h1) && [[ $all != *ff12401bffff0000000000000f10* ]]
}

sends_to_new_groups_during_port_events()
{
	local n

	[[ -x $HELPERS/ipoibstat ]] || skip "needs ipoibstat"
	keep reregister
	for ((n = $(repeats 2); n; n--)); do
		on_each_cpu spray h1 groups 20
		link_flap h1
	done
	enough
	# At a reregistration ib_core forgets its memberships, but this SA has kept them.
	# A group that is not joined again is so never left.
	link_flap h1
	spray h1 groups 20
	[[ $DRIVER != ipoib_rs ]] || wait_for sprayed_groups_joined
	link_down h1
	wait_for sprayed_groups_left
	link_up h1
	healthy h1 h2
}

# Queries that have not failed, which a slow machine can make them do.
live_queries() { echo $(($(counter h1 path_queries) - $(counter h1 path_failures))); }

one_query_for_all_cpus()
{
	local before lost

	ours_only
	defer link_up h2
	link_down h2
	link_flap h1
	before=$(live_queries)
	fabric_counter h2 drop_no_qp lost
	defer mend
	fault_sa_path h1 hold
	on_each_cpu spray h1 queue_pairs 1 h2
	mend
	wait_for hca_count_reaches h2 drop_no_qp $((lost + 1))
	expect_eq "$(live_queries)" $((before + 1)) "the count of queries"
}

mode_changes_and_flushes_with_many_peers()
{
	local n

	set_mode connected h2
	flood_between h1 h2
	keep spray h1 queue_pairs 10 h2
	for ((n = $(repeats 4); n; n--)); do
		set_mode connected h1
		pause "0.$((n % 4))"
		on h1 ip neigh flush dev ib0
		set_mode datagram h1
	done
	enough
	set_mode connected h1
	wait_for connected_both_ways h1 h2
}

connecting_reads_no_pkey_table()
{
	local queries

	set_mode connected h1 h2
	wait_for connected_both_ways h1 h2
	defer mend
	fault_slow_pkey h1 100000
	fabric_counter h1 pkey_queries queries
	for _ in 1 2 3; do
		set_mode datagram h1 h2
		wait_for hca_count_is h1 live_rc_qp 0
		set_mode connected h1 h2
		wait_for connected_both_ways h1 h2
	done
	hca_count_is h1 pkey_queries "$queries"
}

# A child that is made through sysfs appears in the initial namespace.
CHILD=/sys/class/net/ib0.8001

# child_comes_and_goes HOST
child_comes_and_goes()
{
	try link_put "$1" create_child 0x8001
	try put "$CHILD/flags" 0x1003
	try link_put "$1" delete_child 0x8001
}

children_during_port_and_pkey_changes()
{
	local n

	defer mend h1
	defer sm_reload
	keep child_comes_and_goes h1
	wait_for test -e "$CHILD"
	for ((n = $(repeats 2); n; n--)); do
		sm_reload "$PARTITIONS" 'Blue=0x0001, ipoib: ALL=full;'
		wait_for file_is /sys/class/infiniband/h1/ports/1/pkeys/1 0x8001
		cable_pull h1
		sm_reload
		cable_plug h1
		wait_for not file_is /sys/class/infiniband/h1/ports/1/pkeys/1 0x8001
	done
	enough
	wait_for not test -e "$CHILD"
	healthy h1 h2
}

mode_comes_and_goes()
{
	try link_put h1 mode connected
	try link_put h1 mode datagram
}

replug_hca()
{
	returns hca_del h1
	hca_add h1
	host_attach h1
}

# sysfs_writes_during COMMAND
sysfs_writes_during()
{
	local n

	keep child_comes_and_goes h1
	keep mode_comes_and_goes
	for ((n = $(repeats 1); n; n--)); do
		wait_for test -e "$CHILD"
		"$1"
	done
	enough
	healthy h1 h2
}

# A slow machine needs more than the pause to start OpenSM, so one that h1 is waiting for is spared.
restart_sm_later()
{
	pause 4
	if has_carrier h1 2>/dev/null; then sm_restart "$PARTITIONS"; fi
}

# Each unload also comes right after many new peers.
administration_during_sm_restarts()
{
	local n

	spawn "$TRAFFIC" flood h1 "${NET6}2" 100 0
	keep restart_sm_later
	for ((n = $(repeats 2); n; n--)); do
		returns link_down h2
		link_up h2
		child_comes_and_goes h2
		wait_for has_carrier h1
		spray h1 queue_pairs 100 h2
		reload_driver
	done
	enough
	healthy h1 h2
}

bond_is_dismantled_under_multicast()
{
	local n

	modprobe bonding max_bonds=0 || skip "needs the bonding module"
	for ((n = $(repeats 1); n; n--)); do
		scoped dismantle_bond c0
		scoped dismantle_bond c0 c1
	done
	healthy h1 h2
}

# dismantle_bond SLAVE...: releases these, and unloads the driver under the rest.
dismantle_bond()
{
	local slave

	on h1 ip -batch - <<-EOF
		link add link ib0 name c0 type ipoib
		link add link ib0 name c1 type ipoib
		link add bond0 type bond mode active-backup miimon 100
		link set c0 master bond0
		link set c1 master bond0
		address add 10.0.0.1/24 dev bond0
		link set bond0 up
	EOF
	IFNAME=bond0 spawn "$TRAFFIC" flood h1 224.0.0.1 100 0
	wait_for not file_is "$SYSFS/h1/class/net/bond0/statistics/tx_packets" 0
	for slave; do
		on h1 ip link set "$slave" nomaster
	done
	returns driver_unload "$DRIVER"
	# A bond that is left must not call into the module for a new neighbour.
	not on h1 ping -c 1 -W 1 10.0.0.2
	reload_driver
	try on h1 ip link del bond0
	not test -e "$SYSFS/h1/class/net/bond0"
}

modprobe_is_killed()
{
	local n

	for ((n = $(repeats 3); n; n--)); do
		driver_unload "$DRIVER"
		modprobe "$DRIVER" &
		# A sleep would mostly miss the module's initialisation.
		until [[ -d /sys/module/$DRIVER ]] || has_exited $!; do pause 0.002; done
		pause "0.00$((n % 3 * 4))"
		try kill -KILL $!
		wait $! || :
	done
	reload_driver
	healthy h1 h2
}

# These come first: they need an SA that holds no membership from before a reregistration.
on_softib add_cases join_reply_arrives_during_down one_unanswered_join_holds_up_no_other
add_cases joins_and_leaves_during_reregistration down_right_after_up \
	sends_to_new_groups_during_port_events \
	one_query_for_all_cpus mode_changes_and_flushes_with_many_peers connecting_reads_no_pkey_table \
	children_during_port_and_pkey_changes
add_case sysfs_writes_during_unload sysfs_writes_during reload_driver
add_case sysfs_writes_during_hca_removal sysfs_writes_during replug_hca
add_cases administration_during_sm_restarts bond_is_dismantled_under_multicast modprobe_is_killed
run_cases "$@"
