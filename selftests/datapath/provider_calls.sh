#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Enhanced mode makes no call that would break hfi1 or mlx5. The stand-in of softib is as unforgiving
# as hfi1, and warns of a call that would break it. Only h2 is on plain verbs.

# shellcheck source=selftests/lib/faults.sh
. "${0%/*}/lib/faults.sh"
# shellcheck source=selftests/lib/links.sh
. "${0%/*}/lib/links.sh"

DATA_PATH=enhanced
PARTITIONS+='
wide=0x0001, ipoib, mtu=5: ALL=full;'

setup()
{
	ours_only
	quick_stack
	hosts_up h1 h2,enhanced=0
}

# extra_host KEY=VALUE...: h3, until clean-up.
extra_host()
{
	host_add h3 "$@"
	host_attach h3
}

# held_packets_outlast COMMAND...: which runs while h3's provider has a queue that it cannot send.
# It has no other queue, whose doorbell could set this one going.
held_packets_outlast()
{
	local received

	extra_host netdev_queues=1
	healthy h3 h2
	received=$(counter h2 rx_packets)
	defer mend
	fault_hold_sends h3 ud
	# Not to a group, which the switch may still be without after the command has joined it again.
	"$TRAFFIC" flood h3 "${NET4}2" 100 100
	"$@"
	mend
	# The queue holds 32 packets, of which a few can be the stack's own reports to groups.
	wait_for counter_reaches h2 rx_packets $((received + 24))
	healthy h3 h2
}

times_out() { counted h3 tx_timeouts rises h3 netdev_timeouts :; }

restarts_its_own_queues()
{
	on h3 ethtool -G ib0 rx 128
	wait_for has_carrier h3
}

# membership_of_h1 full|limited: in the default partition, where h2 is a limited member.
membership_of_h1()
{
	sm_reload "Default=0x7fff, ipoib: ALL=limited, SELF=full, $(port_guid h1)=$1;"
	wait_for has_membership h1 "$1"
	wait_for has_membership h2 limited
}

has_membership() { on "$1" "$HELPERS/ipoibstat" --json ib0 | jq -e ".[0].membership == \"$2\""; }

is_dropped_by_h2()
{
	local drops

	fabric_counter h2 drop_pkey drops
	"$TRAFFIC" flood h1 "${NET4}2" 100 1
	hca_count_reaches h2 drop_pkey $((drops + 1))
}

# hfi1 puts a copy of the table's entry in its packets.
provider_follows_the_membership()
{
	introduce h1 h2
	defer link_flap h1 h2
	defer wait_for has_membership h2 full
	defer sm_reload
	membership_of_h1 full
	wait_for pings h1 "${NET4}2"
	membership_of_h1 limited
	wait_for is_dropped_by_h2
	link_flap h1
	introduce h1 h2
	membership_of_h1 full
	wait_for pings h1 "${NET4}2"
}

# queues_of HOST INTERFACE: prints how many transmit queues it was allocated with.
queues_of() { on "$1" ip -d -j link show "$2" | jq '.[0].num_tx_queues'; }

# hfi1 uses every queue that it finds, and cannot number more than 256.
child_has_the_queues_of_its_own_hca()
{
	extra_host netdev_queues=64
	child_add wide 0x8001 1 h1 h3
	uses_queues h1 wide 4
	uses_queues h3 wide 64
	expect "$(queues_of h1 wide) < 64" "the queues that the child has room for"
	reaches_on 1 h1 h3
}

# mlx5 counts a child's packet under the parent's channel, which the child must have too.
child_of_a_parent_with_more_channels_uses_verbs()
{
	extra_host netdev_channels=1
	on h3 ethtool -L ib0 rx 2
	child_add wide 0x8001 1 h1 h3
	net_is h3 wide data_path verbs
	reaches_on 1 h1 h3
}

# kernel_function NAME: prints its first address, and the first after it.
kernel_function()
{
	sort /proc/kallsyms | awk -v name="$1" 'start { print "0x" start, "0x" $1; start = "" } $3 == name { start = $1 }'
}

starve_page_pools()
{
	local fault=/sys/kernel/debug/fail_page_alloc start end

	read -r start end < <(kernel_function __page_pool_alloc_netmems_slow)
	put_for_now "$fault/require-start" "$start"
	put_for_now "$fault/require-end" "$end"
	put_for_now "$fault/verbose" 0
	put_for_now "$fault/times" -1
	put_for_now "$fault/min-order" 0
	put_for_now "$fault/ignore-gfp-wait" N
	put_for_now "$fault/probability" 100
	link_up h1
	wait_for logged "cannot post receive buffers"
}

# hfi1 cannot detach a group from a queue pair that has been reset.
link_recovers_from_a_lack_of_pages()
{
	[[ -e /sys/kernel/debug/fail_page_alloc/require-start ]] ||
		skip "needs CONFIG_FAULT_INJECTION_STACKTRACE_FILTER"
	link_down h1
	scoped starve_page_pools
	healthy h1 h2
}

# Anyone may ask for the dump, and on mlx5 each query is a command to the firmware.
status_dump_asks_nothing_of_the_hca()
{
	local queries

	defer mend
	wait_for has_carrier h1
	fabric_counter h1 pkey_queries queries
	fault_verb h1 query_port
	on h1 "$HELPERS/ipoibstat" --json ib0 >"$WORK/dump"
	hca_count_is h1 pkey_queries "$queries"
	mend
	jq -e ".[0] | .lid == $(port_lid h1) and .membership == \"full\"" "$WORK/dump"
}

# A container can get the queue pair number of one that has gone, to which peers still send.
child_survives_packets_during_its_first_open()
{
	local flood

	connectx_only
	ip_on h1 "link add link ib0 name c0 type ipoib" "address add 192.0.2.9/32 dev c0"
	defer ip_on h1 "link del c0"
	know_peer h2 192.0.2.9 "$(net_get h1 c0 address)"
	rises h1 drop_no_qp "$TRAFFIC" flood h2 192.0.2.9 100 1
	for flood in {1..6}; do
		spawn "$TRAFFIC" flood h2 192.0.2.9 $((100 + flood)) 0
	done
	ip_on h1 "link set c0 up"
	net_is h1 c0 data_path enhanced
	wait_for not net_is h1 c0 statistics/rx_packets 0
}

# mlx5 opens a second set of channels to enlarge the parent's buffers, in which the child receives.
child_waits_for_the_buffers_of_its_parent()
{
	local sm

	connectx_only
	reload_driver
	wait_for has_carrier h1 h2
	read -r sm <"$WORK/opensm.pid"
	defer kill -CONT "$sm"
	defer hca_set h1 refuse_rqs=0
	kill -STOP "$sm"
	child_add wide 0x8001 1 h1 h2
	hca_set h1 refuse_rqs=1
	kill -CONT "$sm"
	wait_for logged "the HCA's driver cannot"
	net_is h1 wide carrier 0
	hca_set h1 refuse_rqs=0
	wait_for running wide h1 h2
	wait_for pings h2 10.1.0.1 -s 4064 -M "do"
}

on_softib add_case stalled_provider_is_left_open held_packets_outlast times_out
on_softib add_case restart_leaves_the_provider_open held_packets_outlast restarts_its_own_queues
on_softib add_cases child_has_the_queues_of_its_own_hca child_of_a_parent_with_more_channels_uses_verbs \
	link_recovers_from_a_lack_of_pages status_dump_asks_nothing_of_the_hca
add_cases child_survives_packets_during_its_first_open child_waits_for_the_buffers_of_its_parent \
	provider_follows_the_membership
run_cases "$@"
