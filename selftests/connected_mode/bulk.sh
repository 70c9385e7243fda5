#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Bulk connections: they open and close by themselves, carry TCP intact, and give way to datagrams.
#
# h3 runs ib_ipoib. On softib, h4 has no shared receive queue and buffers of only 16 KiB.

# shellcheck source=selftests/lib/faults.sh
. "${0%/*}/lib/faults.sh"
# shellcheck source=selftests/lib/forwarding.sh
. "$LIB/forwarding.sh"
# shellcheck source=selftests/lib/ipoibstat.sh
. "$LIB/ipoibstat.sh"

BULK=1
[[ $HCA != connectx ]] || DATA_PATH=enhanced

setup()
{
	ours_only
	hosts_up h1 h2 h3=ib_ipoib h4,softib:srq=0,softib:max_sge=4
	reaches h1 h2
	reaches h1 h3
	reaches h1 h4
}

# afresh COMMAND...: h1 starts with no bulk connection and no memory of one.
afresh()
{
	forget_bulk h1
	"$@"
}

# carries TO ADDRESS: a stream from h1 moves to a bulk connection, and arrives intact.
carries()
{
	local pid

	spawn "$TRAFFIC" tcp h1 "$1" "$2" 0
	pid=$!
	goes_in_bulk h1
	stop "$pid"
}

# sends_megabytes TO COUNT: also on a debug kernel.
sends_megabytes() { "$TRAFFIC" tcp h1 "$1" "$NET4${1#h}" $(($2 << 20)); }

# stays_on_datagrams TO: some streams ask for no more than one connection, and get none.
stays_on_datagrams()
{
	local sent refused

	sent=$(counter h1 tx_bulk) refused=$(counter h1 bulk_refused)
	sends_megabytes "$1" 2
	wait_for counter_reaches h1 bulk_refused $((refused + 1))
	sends_megabytes "$1" 2
	sends_megabytes "$1" 2
	expect_eq "$(counter h1 tx_bulk) $(counter h1 bulk_refused)" "$sent $((refused + 1))" \
		"the segments in bulk, and the refusals"
}

bulk_connections_are() { holds "[.peers[].bulk_connections] | add $1" >/dev/null; }

retransmitted() { on h1 nstat -asz TcpRetransSegs | awk '/^Tcp/ { print $2 }'; }

opens_by_itself()
{
	local before

	before=$(link_get h1 address; link_get h1 mode; link_get h1 mtu)
	counted h2 rx_bulk carries h2 "$(address_of "$1" h2)"
	expect_eq "$(link_get h1 address; link_get h1 mode; link_get h1 mtu)" "$before" "the link"
	expect_eq "$(counter h1 tx_connected) $(counter h2 rx_dropped)" "0 0" "tx_connected and rx_dropped"
	wait_for bulk_connections_are '== 1'
	no_checksum_errors h2
}

packets_cross_whole()
{
	local pid segments messages

	stream h1 h2 "${NET4}2"
	pid=$!
	goes_in_bulk h1
	segments=$(counter h2 rx_bulk) messages=$(fabric_counter h2 rc_received)
	goes_in_bulk h1 1000
	stop "$pid"
	expect "$(counter h2 rx_bulk) - $segments > 4 * ($(fabric_counter h2 rc_received) - $messages)" \
		"many segments in each message"
}

# The file stays in memory, so this cannot be a stream without an end.
sendfile_is_carried() { wait_for sends_file_in_bulk $(($(counter h1 tx_bulk) + 200)); }

sends_file_in_bulk()
{
	"$TRAFFIC" sendfile h1 h2 "${NET4}2" $((8 << 20)) || fail "the file did not arrive intact"
	counter_reaches h1 tx_bulk "$1"
}

little_traffic_opens_none()
{
	local opened

	opened=$(counter h1 bulk_opened)
	"$TRAFFIC" tcp h1 h2 "${NET4}2" 500000
	"$TRAFFIC" flood h1 "${NET4}2" 8000 200
	pings h1 "${NET4}2"
	expect_eq "$(counter h1 bulk_opened)" "$opened" "bulk_opened"
}

closes_when_idle()
{
	carries h2 "${NET4}2"
	wait_for bulk_connections_are '== 0'
	wait_for hca_count_is h2 live_rc_qp 0
	carries h2 "${NET4}2"
}

flows_spread_over_connections()
{
	local pids=() pid

	for _ in {1..8}; do
		stream h1 h2 "${NET4}2"
		pids+=($!)
	done
	wait_for bulk_connections_are '>= 2'
	for pid in "${pids[@]}"; do
		stop "$pid"
	done
	bulk_connections_are '<= 8'
}

# in_modes SENDER RECEIVER
in_modes()
{
	defer set_mode datagram h1 h2
	set_mode "$1" h1
	set_mode "$2" h2
	counted h2 rx_bulk carries h2 "${NET4}2"
	expect_eq "$(counter h2 rx_oversize)" 0 rx_oversize
}

big_tcp_is_cut_to_fit()
{
	needs_linux 6.3 "BIG TCP over IPv4"
	verbs_only
	defer on h1 ip link set ib0 gso_max_size 65536 gso_ipv4_max_size 65536
	on h1 ip link set ib0 gso_max_size 120000 gso_ipv4_max_size 120000
	carries h2 "${NET4}2"
	forget_bulk h1
	carries h2 "${NET6}2"
	expect_eq "$(counter h2 rx_malformed)" 0 rx_malformed
}

# refused_while COMMAND...: with "off" after it the command makes h2 end its connection and refuse others.
refused_while()
{
	carries h2 "${NET4}2"
	defer "$@" on
	"$@" off
	wait_for bulk_connections_are '== 0'
	forget_bulk h1
	stays_on_datagrams h2
}

flag_of_h2() { set_bulk "$1" h2; }
gro_of_h2() { on h2 ethtool -K ib0 gro "$1"; }

flag_stops_a_sender()
{
	local pid sent

	stream h1 h2 "${NET4}2"
	pid=$!
	goes_in_bulk h1
	defer set_bulk on h1
	set_bulk off h1
	wait_for bulk_connections_are '== 0'
	sent=$(counter h1 tx_bulk)
	sends_megabytes h2 2
	stop "$pid"
	expect_eq "$(counter h1 tx_bulk)" "$sent" tx_bulk

	link_put h1 create_child 0x8001
	defer link_put h1 delete_child 0x8001
	expect_in "$(ethtool --show-priv-flags ib0.8001)" "bulk-connections: off"
}

# falls_back COMMAND...: after that fault a stream carries on in datagrams, and later returns.
# The fault must last until it is cleared, or a new connection could end the datagrams unseen.
falls_back()
{
	local pid

	stream h1 h2 "${NET4}2"
	pid=$!
	goes_in_bulk h1
	defer fault_clear_all
	counted h1 bulk_failed "$@"
	wait_for hca_count_reaches h2 ud_received $(($(fabric_counter h2 ud_received) + 200))
	fault_clear_all
	goes_in_bulk h1
	stop "$pid"
}

stall_ends_soon()
{
	local began ended

	stream h1 h2 "${NET4}2"
	goes_in_bulk h1
	defer fault_clear h2
	fault_rc_stall h2 1
	began=${EPOCHREALTIME/./}
	until hca_count_is h1 live_rc_qp 0 || ((${EPOCHREALTIME/./} - began > 20000000)); do
		pause 0.02
	done
	ended=${EPOCHREALTIME/./}
	say "the connection was closed after $(((ended - began) / 1000)) ms"
	# Connected mode would take five seconds. A busy host may add to our 0.7.
	expect "$ended - $began < 4000000" "the microseconds until the connection was closed"
}

move_costs_few_retransmissions()
{
	local before failed

	before=$(retransmitted) failed=$(counter h1 bulk_failed)
	carries h2 "${NET4}2"
	say "$(($(retransmitted) - before)) segments were sent again"
	# A guest that its host holds up for half a second sees a stall, which loses the MiB in flight.
	expect "$(retransmitted) - $before <= 64 + 600 * ($(counter h1 bulk_failed) - $failed)" \
		"the retransmitted segments"
}

# h2 must cut the packets up and finish their checksums.
forwarded_packets_are_sound()
{
	route_through_h2
	for address in ${FAR4}2 ${FAR6}2; do
		wait_for pings h1 "$address"
		carries far "$address"
		forget_bulk h1
	done
	expect_eq "$(on far nstat -as TcpInCsumErrors IpInHdrErrors)" "#kernel" "errors beyond the router"
}

bad_checksums() { on h2 nstat -asz TcpInCsumErrors | awk '/^Tcp/ { print $2 }'; }

# Sends a segment with a wrong checksum from each of so many ports that every lane gets some.
wrong_checksum_stays_wrong()
{
	local ends=(0xc000 0x0201 0xc000 0x0202) ip=(0x4500 1040 1 0 0x4006) port bytes errors received

	carries h2 "${NET4}2"
	errors=$(bad_checksums) received=$(counter h2 rx_bulk)
	for ((port = 2000; port < 2026; port += 2)); do
		printf -v bytes %04x "${ip[@]}" "$(checksum "${ip[@]}" "${ends[@]}")" "${ends[@]}" \
			"$port" 80 0 0 0 1 0x5010 500 0x1234 0
		on h1 "$HELPERS/packet" ib0 send cooked "$(link_get h2 address)" "$bytes" 1040
	done
	wait_for counter_reaches h2 rx_bulk $((received + 1))
	wait_for has_bad_checksums $((errors + 13))
}

has_bad_checksums() { (($(bad_checksums) == $1)); }

# malformed_request VERSION LANE
malformed_request()
{
	SERVICE=0x1000525300000000 counted h1 conn_malformed "$HELPERS/cm_request" sm "$(port_lid h1)" \
		"$(port_guid h1)" "$(link_qpn h1)" $(($1 << 24 | 0x48)) $(($2 << 24 | 65520))
}

unloads_under_traffic()
{
	stream h1 h2 "${NET4}2"
	goes_in_bulk h1
	kill -KILL $!
	close_connections
	returns driver_unload ipoib_rs
}

add_case opens_for_ipv4 afresh opens_by_itself 4
add_case opens_for_ipv6 afresh opens_by_itself 6
for name in packets_cross_whole little_traffic_opens_none closes_when_idle flows_spread_over_connections \
	sendfile_is_carried flag_stops_a_sender move_costs_few_retransmissions forwarded_packets_are_sound \
	big_tcp_is_cut_to_fit; do
	add_case $name afresh $name
done
add_case small_buffers_are_filled afresh carries h4 "${NET4}4"
add_case between_connected_hosts afresh in_modes connected connected
add_case from_a_connected_host afresh in_modes connected datagram
add_case ib_ipoib_is_asked_once afresh stays_on_datagrams h3
add_case flag_stops_a_receiver afresh refused_while flag_of_h2
add_case gro_off_stops_a_receiver afresh refused_while gro_of_h2
on_softib add_case stall_falls_back afresh falls_back fault_rc_stall h2 1
on_softib add_case send_error_falls_back afresh falls_back fault_send_error h1 rc
on_softib add_case stall_ends_soon afresh stall_ends_soon
add_case request_of_version_0 malformed_request 0 0
add_case request_for_lane_8 malformed_request 1 8
# It comes after those that count no bad checksum.
add_case wrong_checksum_stays_wrong afresh wrong_checksum_stays_wrong
add_case unloads_under_traffic afresh unloads_under_traffic
run_cases "$@"
