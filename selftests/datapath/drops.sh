#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Bad packets and bad connection requests are dropped, counted by cause, and do no harm.

# shellcheck source=selftests/lib/lib.sh
. "${0%/*}/lib/lib.sh"

setup()
{
	ours_only
	hosts_up h1 h2
	QPN=$(link_qpn h1)
}

# dropped COUNTER COMMAND...
dropped()
{
	counted h1 "$@"
	pings_at 4 h1 h2 2044
}

# receives HEX [LENGTH]
receives() { inject_ud h1 "$QPN" "$@"; }

statistics_start_with_those_of_ib_ipoib()
{
	expect_eq "$(on h1 ethtool -S ib0 | awk -F '[ :]+' 'NR > 1 && NR < 10 { printf "%s ", $2 }')" \
		"rx_packets tx_packets rx_bytes tx_bytes tx_errors rx_dropped tx_dropped multicast "
}

stack_has_dropped() { (($(link_get h1 statistics/rx_dropped) >= $1)); }

unknown_type_received()
{
	local before

	before=$(link_get h1 statistics/rx_dropped)
	receives 88b50000 100
	wait_for stack_has_dropped $((before + 1))
}

# More of them than the ring has buffers.
runts_do_not_use_up_the_ring()
{
	local before

	before=$(counter h1 rx_runt)
	for _ in {1..300}; do
		receives 08
	done
	wait_for counter_reaches h1 rx_runt $((before + 257))
	pings_at 4 h2 h1 2044
}

# A restart discards the old ring's buffers, so the count rises by those of the new ring, less the
# few that wait to be posted again.
ring_is_whole_after_a_restart_under_traffic()
{
	local flood before

	know_peer h2 "${NET4}1" "$(link_get h1 address)"
	spawn "$TRAFFIC" flood h2 "${NET4}1" 100 0
	flood=$!
	defer kill -CONT "$flood"
	for _ in {1..5}; do
		on h1 ip link set ib0 down
		before=$(waiting_buffers h1)
		on h1 ip link set ib0 up
		wait_for has_received h1 $(($(link_get h1 statistics/rx_packets) + 20))
		kill -STOP "$flood"
		PATIENCE=10 wait_for has_buffers h1 $((before + 241))
		kill -CONT "$flood"
	done
}

backlog_of_an_unresolved_peer_is_bounded()
{
	local nobody=00:00:00:42:fe:80:00:00:00:00:00:00:02:00:00:00:00:00:00:99

	defer fault_clear h1
	fault_sa_path h1 drop
	know_peer h1 "${NET4}99" "$nobody"
	counted h1 tx_backlog_full "$TRAFFIC" flood h1 "${NET4}99" 100 300
}

# requests_connection OWN-QPN RECEIVE-SIZE
requests_connection()
{
	"$HELPERS/cm_request" sm "$(port_lid h1)" "$(port_guid h1)" "$QPN" "$@"
}

malformed_request()
{
	counted h1 conn_malformed requests_connection "$@"
	hca_count_is h1 live_rc_qp 0
}

# It also shows that the requests above were refused for their private data alone.
request_that_is_never_confirmed()
{
	requests_connection 0x42 65524
	wait_for counter_reaches h1 conn_accepted 1
	wait_for hca_count_is h1 live_rc_qp 0
}

add_cases statistics_start_with_those_of_ib_ipoib
add_case empty_packet dropped rx_runt receives -
add_case runt dropped rx_runt receives 080000
add_case oversize_packet dropped rx_oversize receives 08000000 2049
add_case packet_longer_than_a_buffer dropped rx_oversize receives 08000000 4096
add_cases unknown_type_received runts_do_not_use_up_the_ring
add_case unknown_type_sent dropped tx_unknown_type "$TRAFFIC" frame h1 0x88b5 \
	00:ff:ff:ff:ff:12:40:1b:ff:ff:00:00:00:00:00:00:ff:ff:ff:ff
add_cases backlog_of_an_unresolved_peer_is_bounded
add_case request_without_private_data malformed_request 0 0
add_case request_with_no_room_for_a_packet malformed_request 0x42 4
add_cases request_that_is_never_confirmed
on_softib add_cases ring_is_whole_after_a_restart_under_traffic
run_cases "$@"
