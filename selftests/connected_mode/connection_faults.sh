#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What connected mode does better than ib_ipoib. With that as the driver under
# test, every case fails on its behaviour, before any counter of ours is read.

# shellcheck source=selftests/lib/lib.sh
. "${0%/*}/lib/lib.sh"

setup()
{
	hosts_up h1 h2 h3=ib_ipoib
	set_mode connected h1 h2 h3
}

receive_memory_waits_for_the_first_connection()
{
	local posted

	posted=$(fabric_counter h2 recv_wrs)
	"$TRAFFIC" udp h1 h2 "${NET4}2" 60000 1
	expect "$(fabric_counter h2 recv_wrs) - $posted >= 32" "buffers posted for the connection"
}

# The burst is longer than the queue, and comes while nothing is polled.
receive_memory_grows_with_a_burst()
{
	local buffers packets naks

	pings_at 4 h1 h2 60000
	buffers=$(waiting_buffers h2) packets=$(link_get h2 statistics/rx_packets)
	naks=$(fabric_counter h2 rnr_naks_sent)
	defer fault_clear h2
	fault_silence h2 rc
	"$TRAFFIC" flood h1 "${NET4}2" 100 120
	wait_for hca_count_reaches h2 rnr_naks_sent $((naks + 1))
	fault_clear h2
	wait_for has_received h2 $((packets + 120))
	ours_only
	wait_for has_buffers h2 $((buffers + 8))
}

connected_receive_uses_gro()
{
	put_for_now "$SYSFS/h1/class/net/ib0/mtu" 4000
	wait_for pings_at 4 h1 h2 4000 -M "do"
	merges_received_segments h1 h2
}

stalled_peer_does_not_stop_the_others()
{
	pings_at 4 h1 h2 65520 -M "do"
	pings_at 4 h1 h3 65520 -M "do"
	defer fault_clear h2
	fault_rc_stall h2 1
	"$TRAFFIC" flood h1 "${NET4}2" 1000 600
	pings_at 4 h1 h3 65520 -M "do" -W 4
	link_is h1 queues/tx-0/tx_timeout 0

	wait_for counter_reaches h1 conn_stalled 1
	fault_clear h2
	reconnects h1 h2
}

# falls_back_to_ud drop|refuse
falls_back_to_ud()
{
	local requests

	disconnect_all h1 h2
	defer fault_clear h2
	fault_cm_req h2 "$1"
	requests=$(fabric_counter h2 cm_reqs_received)
	pings_at 4 h1 h2 2044 -W 5
	counted h1 tx_fallback on h1 ping -nq -c 100 -i 0.01 -w 30 "${NET4}2"
	requests=$(($(fabric_counter h2 cm_reqs_received) - requests))
	expect "$requests >= 1 && $requests <= 10" "requests for 100 packets"

	fault_clear h2
	reconnects h1 h2
}

# survives_an_empty_queue FROM TO NAKS SECONDS: the sender gets that many NAKs in that time.
survives_an_empty_queue()
{
	local naks requests packet

	wait_for connects "$1" "$2"
	naks=$(fabric_counter "$1" rnr_naks_received)
	requests=$(fabric_counter "$2" cm_reqs_received)
	defer fault_clear "$2"
	fault_rc_empty "$2" 60000
	spawn "$TRAFFIC" udp "$1" "$2" "$NET4${2#h}" 1000 1
	packet=$!
	wait_for hca_count_reaches "$1" rnr_naks_received $((naks + 1))
	PATIENCE=$4 wait_for hca_count_reaches "$1" rnr_naks_received $((naks + $3))
	fault_clear "$2"
	wait "$packet"
	hca_count_is "$2" cm_reqs_received "$requests"
}

add_cases receive_memory_waits_for_the_first_connection
on_softib add_cases receive_memory_grows_with_a_burst
add_cases connected_receive_uses_gro
# At the CM's default of 655 ms between tries, five seconds would see eight NAKs.
on_softib add_case empty_queue_ours_to_ours survives_an_empty_queue h1 h2 20 5
on_softib add_case empty_queue_ib_ipoib_to_ours survives_an_empty_queue h3 h1 20 5
on_softib add_case empty_queue_ours_to_ib_ipoib survives_an_empty_queue h1 h3 2 10
on_softib add_case refused_requests_fall_back_to_ud falls_back_to_ud refuse
on_softib add_case ignored_requests_fall_back_to_ud falls_back_to_ud drop
on_softib add_cases stalled_peer_does_not_stop_the_others
run_cases "$@"
