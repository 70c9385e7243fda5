#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Packets that are larger in the stack than on the wire: merged segments, and BIG TCP.
#
# h1 and h2 have no offloads, so that every checksum is made and checked in software. h3 has them all.

# shellcheck source=selftests/lib/lib.sh
. "${0%/*}/lib/lib.sh"
# shellcheck source=selftests/lib/forwarding.sh
. "$LIB/forwarding.sh"

BYTES=4000001

setup()
{
	local none=connectx:offloads=0

	ours_only
	hosts_up "h1,$none" "h2,$none" h3,checksum=1,tso=1
	reaches h1 h2
	reaches h3 h2
}

# captured HOST in|out COMMAND...: records the packets in that direction meanwhile.
captured()
{
	local capture

	spawn_on "$1" tcpdump -Z root -i ib0 -Q "$2" -s 64 --immediate-mode -w "$WORK/capture" \
		2>"$WORK/tcpdump"
	capture=$!
	wait_for grep -q listening "$WORK/tcpdump"
	"${@:3}"
	stop "$capture"
}

# packets_over BYTES: prints how many of the recorded IP packets are longer. Each has 16 bytes before it.
packets_over() { tcpdump -Z root -r "$WORK/capture" --count "len > $(($1 + 16))" | cut -d ' ' -f 1; }

# sends FROM 4|6: TCP to h2, whose data must arrive intact.
sends() { "$TRAFFIC" tcp "$1" h2 "$(address_of "$2" h2)" "$BYTES"; }

# merged_up_to LEAST MOST: the longest packet that h2's stack gets is within these.
merged_up_to()
{
	local family

	for family in 4 6; do
		captured h2 in sends h1 "$family"
		expect "$(packets_over "$1") > 0" "IPv$family packets over $1 bytes"
		expect_eq "$(packets_over "$2")" 0 "IPv$family packets over $2 bytes"
	done
}

gro_off_means_no_merging()
{
	defer on h2 ethtool -K ib0 gro on
	on h2 ethtool -K ib0 gro off
	merged_up_to 2000 2044
}

# limit_packets BYTES HOST...: those of GSO and GRO, until clean-up.
limit_packets()
{
	local host name

	for host in "${@:2}"; do
		for name in g{s,r}o{,_ipv4}_max_size; do
			defer on "$host" ip link set ib0 "$name" 65536
			on "$host" ip link set ib0 "$name" "$1"
		done
	done
}

merging_keeps_to_gro_max_size()
{
	limit_packets 10000 h2
	merged_up_to 4000 10000
}

# h2 must cut them up again and finish their checksums.
merged_packets_are_forwarded()
{
	route_through_h2
	for address in ${FAR4}2 ${FAR6}2; do
		wait_for pings h1 "$address"
		"$TRAFFIC" tcp h1 far "$address" "$BYTES"
	done
	expect_eq "$(on far nstat -as TcpInCsumErrors IpInHdrErrors)" "#kernel" "errors beyond the router"
}

# send_segment PORT NUMBER ID FLAGS: the TCP segment of that number, with 1000 zeroes, from h1 to far.
send_segment()
{
	local ends=(0xc000 0x0201 0xc633 0x6402)
	local ip=(0x4500 1040 "$3" "$4" 0x4006) tcp=("$1" 80 0 $(($2 * 1000)) 0 1 0x5010 500) bytes

	printf -v bytes %04x "${ip[@]}" "$(checksum "${ip[@]}" "${ends[@]}")" "${ends[@]}" \
		"${tcp[@]}" "$(checksum "${ends[@]}" 6 1020 "${tcp[@]}")" 0
	on h1 "$HELPERS/packet" ib0 send cooked "$(link_get h2 address)" "$bytes" 1040
}

# ids_survive PORT FLAGS ID...: of a burst that h2 receives in one poll.
ids_survive()
{
	local id number=0 capture

	spawn_on far tcpdump -Z root -nvi veth0 -c $(($# - 2)) --immediate-mode "src port $1" \
		>"$WORK/forwarded" 2>"$WORK/tcpdump"
	capture=$!
	wait_for grep -q listening "$WORK/tcpdump"
	fault_hold_sends h1 ud
	for id in "${@:3}"; do
		send_segment "$1" $((++number)) "$id" "$2"
	done
	fault_hold_sends h1 none
	wait_for has_exited "$capture"
	expect_eq "$(sed -n 's/.* id \([0-9]*\),.*/\1/p' "$WORK/forwarded" | xargs)" "${*:3}" "the IDs"
}

# GRO takes two packets with one ID for a flow that never changes it.
forwarded_segments_keep_their_ids()
{
	local flags

	verbs_only
	route_through_h2
	wait_for pings h1 "${FAR4}2"
	defer fault_clear h1
	for flags in 0 0x4000; do
		# An older GRO ignores the IDs of packets that may not be fragmented.
		((flags == 0)) || linux_from 6.10 || continue
		ids_survive $((1001 + flags)) "$flags" 5 5 6 7 8
		ids_survive $((1002 + flags)) "$flags" 5 5 5 5 6
		ids_survive $((1003 + flags)) "$flags" 1 5 5 6 7 8
	done
}

# big_tcp_arrives_intact MODE FROM
big_tcp_arrives_intact()
{
	local family

	defer set_mode datagram "$2" h2
	set_mode "$1" "$2" h2
	[[ $1 == datagram ]] || reconnects "$2" h2
	limit_packets 262144 "$2" h2
	# TCP sizes its packets by its rate and its window, which are low on an emulated CPU.
	on "$2" sysctl net.ipv4.tcp_min_tso_segs=64
	on "$2" ip tcp_metrics flush all
	on "$2" ip route replace "${NET4}2" dev ib0 initcwnd 256
	on "$2" ip route replace "${NET6}2" dev ib0 initcwnd 256
	for family in 4 6; do
		captured "$2" out sends "$2" "$family"
		# An older stack makes none of IPv4, and gives those of IPv6 a header that the driver leaves to it.
		linux_from "$([[ $family == 4 ]] && echo 6.3 || echo 7.0)" || continue
		[[ $1,$DATA_PATH == datagram,enhanced ]] ||
			expect "$(packets_over 70000) > 0" "big packets of IPv$family"
	done
	needs_linux 6.3 "big packets of either family"
}

add_case segments_are_merged merged_up_to 4000 65535
add_cases gro_off_means_no_merging merging_keeps_to_gro_max_size merged_packets_are_forwarded
on_softib add_cases forwarded_segments_keep_their_ids
add_case big_tcp_in_datagram_mode big_tcp_arrives_intact datagram h1
add_case big_tcp_with_offloads big_tcp_arrives_intact datagram h3
add_case big_tcp_in_connected_mode big_tcp_arrives_intact connected h1
run_cases "$@"
