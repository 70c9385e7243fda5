#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# One bad peer or group harms no other, and leaves no trace once it is good again. h3 is the bad one.

# shellcheck source=selftests/lib/faults.sh
. "${0%/*}/lib/faults.sh"

setup()
{
	ours_only
	hosts_up h1 h2 h3
	set_mode connected h1 h2 h3
}

# afresh HOST...: h1 has a path and a connection to these, and to no other.
afresh()
{
	local host

	link_flap h1 h2 h3
	introduce h1 h2 h3
	for host; do
		reconnects h1 "$host"
	done
	defer mend h3
}

# shares_a_socket OTHER SIZE COUNT COUNTER: a socket sends more to OTHER than its buffer holds, and
# h2 gets its share while the driver still has all of that, as the counter shows.
shares_a_socket()
{
	local before

	before=$(counter h1 "$4")
	"$TRAFFIC" fanout h1 h2 "${NET4}2" "$1" "$2" "$3"
	expect_eq "$(counter h1 "$4")" "$before" "$4"
}

# connection_spares_the_socket SIZE COUNT COMMAND...
connection_spares_the_socket()
{
	afresh h2 h3
	"${@:3}"
	shares_a_socket "${NET4}3" "$1" "$2" conn_failed
}

path_query_spares_the_socket()
{
	afresh h2
	fault_sa_path h1 drop
	shares_a_socket "${NET4}3" 30000 20 tx_unresolved
}

request_spares_the_socket()
{
	afresh h2
	fault_cm_req h3 drop
	shares_a_socket "${NET4}3" 30000 20 tx_oversize
}

join_spares_the_socket()
{
	afresh h2
	fault_sa_join h1 drop
	shares_a_socket 239.0.0.9 2000 60 tx_unresolved
}

# waiting_packets_leave_room SIZE PEERS: each of those absent peers has all that it may waiting.
waiting_packets_leave_room()
{
	local peer packet queries

	afresh
	for ((peer = 100; peer < 100 + $2; peer++)); do
		printf 'neigh replace %s dev ib0 lladdr 80:00:00:42:fe:80:00:00:00:00:00:00:02:00:00:00:00:10:00:%02x\n' \
			"$NET4$peer" "$peer"
	done | on h1 ip -batch -
	fault_sa_path h1 hold
	for ((peer = 100; peer < 100 + $2; peer++)); do
		"$TRAFFIC" flood h1 "$NET4$peer" "$1" 70
	done
	queries=$(counter h1 path_queries)
	spawn "$TRAFFIC" udp h1 h2 "${NET4}2" "$1" 1
	packet=$!
	wait_for counter_reaches h1 path_queries $((queries + 1))
	mend
	wait "$packet"
}

# path_mtu_is ADDRESS MTU|full
path_mtu_is()
{
	local mtu=full

	[[ ! $(on h1 ip route get "$1") =~ mtu\ ([0-9]+) ]] || mtu=${BASH_REMATCH[1]}
	[[ $mtu == "$2" ]]
}

# tcp_outlasts_refusals 4|6: it is cut up to fit datagrams, and nothing is left to undo.
tcp_outlasts_refusals()
{
	local address

	address=$(address_of "$1" h3)
	afresh
	fault_cm_req h3 refuse
	counted h1 tx_fallback "$TRAFFIC" tcp h1 h3 "$address" 2000000
	counted h1 tx_oversize "$TRAFFIC" flood h1 "$address" 30000 1
	path_mtu_is "$address" full
	no_checksum_errors h3
	mend
	PATIENCE=20 wait_for pings_at "$1" h1 h3 65520 -M "do" -W 1
}

# h2 is in datagram mode for the stack, so its path MTU is low for a good reason.
reconnection_leaves_other_routes_alone()
{
	local address

	address=$(link_get h2 address)
	defer on h1 ip route flush cache
	afresh
	know_peer h1 "${NET4}2" "00${address:2}"
	"$TRAFFIC" tcp h1 h2 "${NET4}2" 200000
	path_mtu_is "${NET4}2" 2044
	fault_cm_req h3 refuse
	"$TRAFFIC" tcp h1 h3 "${NET4}3" 200000
	mend
	wait_for pings_at 4 h1 h3 65520 -M "do" -W 1
	path_mtu_is "${NET4}2" 2044
}

add_case pulled_cable_spares_the_socket connection_spares_the_socket 30000 20 cable_pull h3
add_case stalled_ring_spares_the_socket connection_spares_the_socket 1400 110 fault_rc_stall h3 1
add_case stalled_backlog_spares_the_socket connection_spares_the_socket 60000 30 fault_rc_stall h3 1
add_cases path_query_spares_the_socket request_spares_the_socket join_spares_the_socket
add_case waiting_packets_leave_room waiting_packets_leave_room 65492 5
add_case ipv4_tcp_outlasts_refusals tcp_outlasts_refusals 4
add_case ipv6_tcp_outlasts_refusals tcp_outlasts_refusals 6
add_cases reconnection_leaves_other_routes_alone
run_cases "$@"
