#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# An HCA that is slow or silent: no queue stays stopped, and no command waits for it.

# shellcheck source=selftests/lib/faults.sh
. "${0%/*}/lib/faults.sh"

setup()
{
	ours_only
	quick_stack
	hosts_up h1 h2 h3
	patient_tcp h1 h2 h3
}

# busy_server MODE: the smallest ring, late completions and several clients.
busy_server()
{
	local client streams=() name
	local -A before=([tx_errors]='' [tx_timeouts]='' [conn_stalled]='')

	set_mode "$1" h1 h2 h3
	defer on h1 ethtool -G ib0 tx 128
	on h1 ethtool -G ib0 tx 64
	wait_for has_carrier h1
	# Large packets wait only so long for a connection, and a debug kernel makes the first slowly.
	for client in h2 h3; do
		[[ $1 == datagram ]] || wait_for connected_both_ways h1 "$client"
	done
	for name in "${!before[@]}"; do
		before[$name]=$(counter h1 "$name")
	done
	defer mend
	fault_hold_completions h1 all 20
	for client in h2 h3; do
		stream h1 "$client" "$NET4${client#h}"
		streams+=($!)
	done
	wait_for has_received h2 $(($(link_get h2 statistics/rx_packets) + 100))
	for client in "${streams[@]}"; do
		stop "$client"
	done
	pings_at 4 h1 h2 2044
	for name in "${!before[@]}"; do
		expect_eq "$(counter h1 "$name")" "${before[$name]}" "$name"
	done
}

# has_backlog HOST PACKETS: at least that many wait in its qdisc.
has_backlog() { on "$1" tc -j -s qdisc show dev ib0 | jq -e ".[0].qlen >= $2"; }

# Completions of different QPs then come in another order than their sends. BQL sooner or later
# takes late completions for slack and shrinks its limit, so the first stream starts in that state.
datagram_completions_fall_behind()
{
	local first limit=$SYSFS/h1/class/net/ib0/queues/tx-0/byte_queue_limits/limit_max

	set_mode connected h1 h2 h3
	defer mend
	put_for_now "$limit" 1000
	fault_hold_completions h1 ud 300
	spawn "$TRAFFIC" flood h1 "${NET4}255" 1400 0
	wait_for has_backlog h1 64
	stream h1 h2 "${NET4}2"
	first=$!
	put "$limit" max
	"$TRAFFIC" tcp h1 h3 "${NET4}3" 500000
	stop "$first"
	no_checksum_errors h2 h3
}

# Nothing but connected traffic follows, so only the datagrams' own event can wake the queue.
queue_wakes_after_a_multicast_burst()
{
	set_mode connected h1 h2
	wait_for connected_both_ways h1 h2
	defer mend
	fill_ring ib0 "${NET4}255"
	mend
	pings_at 4 h1 h2 30000
	wait_for link_is h1 queues/tx-0/byte_queue_limits/inflight 0
}

# fill_ring INTERFACE ADDRESS: until clean-up, BQL does not stop the queue before the ring does.
fill_ring()
{
	local held

	put_for_now "$SYSFS/h1/class/net/$1/queues/tx-0/byte_queue_limits/limit_min" 1000000
	fabric_counter h1 held_completions held
	fault_hold_completions h1 ud
	"$TRAFFIC" flood h1 "$2" 1400 300
	wait_for hca_count_reaches h1 held_completions $((held + 1))
}

child_up()
{
	on "$1" ip -batch - <<-EOF
		link add link ib0 name c0 up type ipoib
		address add 10.0.0.${1#h}/24 dev c0
	EOF
}

child_loses_its_event_at_ring_full()
{
	local host lost

	set_mode datagram h1 h2
	for host in h1 h2; do
		child_up "$host"
		defer on "$host" ip link del c0
	done
	wait_for pings h1 10.0.0.2
	defer mend
	fill_ring c0 10.0.0.2
	fabric_counter h1 lost_events lost
	fault_lose_events h1 2
	fault_hold_completions h1 none
	wait_for hca_count_reaches h1 lost_events $((lost + 1))
	wait_for pings h1 10.0.0.2
	expect "$(log_count c0) <= 5" "log lines"
}

# The fault is on one QP and ends only when the watchdog has restarted it.
watchdog_restarts_the_queues()
{
	local address

	set_mode datagram h1
	address=$(link_get h1 address)
	defer mend
	fault_hold_completions h1 ud
	counted h1 tx_timeouts "$TRAFFIC" flood h1 "${NET4}255" 1400 300
	mend
	healthy h1 h2
	link_is h1 address "$address"
}

# softib warns if a handle is destroyed while a send names it.
path_changes_under_a_held_send()
{
	local queries

	set_mode datagram h1
	reaches h1 h2
	know_peer h1 "${NET4}2" "$(link_get h2 address)"
	defer mend
	fault_hold_sends h1 ud
	queries=$(counter h1 path_queries)
	"$TRAFFIC" flood h1 "${NET4}2" 100 4
	port_reregister h1
	spawn "$TRAFFIC" flood h1 "${NET4}2" 100 0
	wait_for counter_reaches h1 path_queries $((queries + 1))
	pause 2
	mend
	healthy h1 h2
}

group_without_a_handle_drops_and_counts()
{
	defer mend
	fault_verb h1 create_ah
	spawn "$TRAFFIC" flood h1 239.0.0.77 100 0
	counted h1 tx_dropped :
	mend
	"$TRAFFIC" reach h1 h2 239.0.0.77 100
}

# in_silence COMMAND...: it returns though sends are in flight in both modes and neither the HCA
# nor the SA answers, and so does another command that needs RTNL.
in_silence()
{
	local pid

	set_mode connected h1 h2
	flood_between h1 h2
	wait_for connected_both_ways h1 h2
	defer mend
	fault_sa h1 drop
	fault_silence h1 all
	spawn "$TRAFFIC" flood h1 "${NET4}255" 1400 0
	counted h1 tx_timeouts :
	"$@" &
	pid=$!
	returns on h3 ip link set lo alias busy
	ended "$pid"
}

down_returns_in_silence()
{
	scoped in_silence link_down h1
	link_is h1 operstate down
	link_up h1
	healthy h1 h2
}

child_is_deleted_in_silence()
{
	child_up h1
	wait_for file_is "$SYSFS/h1/class/net/c0/carrier" 1
	IFNAME=c0 spawn "$TRAFFIC" flood h1 224.0.0.1 1400 0
	scoped in_silence on h1 ip link del c0
	healthy h1 h2
}

unload_returns_in_silence()
{
	scoped in_silence driver_unload "$DRIVER"
	reload_driver
	healthy h1 h2
}

silent_hca_is_removed()
{
	scoped in_silence hca_del h1
	hca_add h1
	host_attach h1
	healthy h1 h2
}

add_case busy_datagram_server busy_server datagram
add_case busy_connected_server busy_server connected
add_cases datagram_completions_fall_behind queue_wakes_after_a_multicast_burst \
	child_loses_its_event_at_ring_full watchdog_restarts_the_queues path_changes_under_a_held_send \
	group_without_a_handle_drops_and_counts down_returns_in_silence child_is_deleted_in_silence \
	unload_returns_in_silence silent_hca_is_removed
run_cases "$@"
