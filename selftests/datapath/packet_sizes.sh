#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Packets of every size near one at which the driver changes how it sends or receives them.
#
# h2 has checksum offload, and h3 has no shared receive queue.

# shellcheck source=selftests/lib/lib.sh
. "${0%/*}/lib/lib.sh"

# Past the largest packet that is copied, in either direction.
SMALL=320
# Half a page of a connection's buffer.
HALF_PAGE=8192
# The IP and UDP headers.
declare -A HEADERS=([4]=28 [6]=48)

setup()
{
	ours_only
	hosts_up h1 h2,checksum=1,tso=1 h3,softib:srq=0
}

# sweep 4|6 FROM TO FIRST LAST: each size of IP packet arrives intact, and in the sender's mode.
sweep()
{
	local headers=${HEADERS[$1]} counter=ud_sent before after

	if link_is "$2" mode connected; then
		counter=rc_sent
		pings_at "$1" "$2" "$3" 65520 -M 'do'
	fi
	fabric_counter "$2" "$counter" before
	"$TRAFFIC" sizes "$2" "$3" "$(address_of "$1" "$3")" $(($4 - headers)) $(($5 - headers))
	fabric_counter "$2" "$counter" after
	expect "$after - $before > $5 - $4" "$counter"
}

# small MODE 4|6: a sweep soon makes its ring busy, so all but the first few packets are copied.
small()
{
	set_mode "$1" h1 h2
	sweep "$2" h1 h2 "${HEADERS[$2]}" "$SMALL"
	sweep "$2" h2 h1 "${HEADERS[$2]}" "$SMALL"
}

# A ring this short never counts as busy.
small_on_an_idle_ring()
{
	local host

	set_mode datagram h1 h2
	for host in h1 h2; do
		defer on "$host" ethtool -G ib0 tx 128
		on "$host" ethtool -G ib0 tx 64
	done
	wait_for has_carrier h1 h2
	small datagram 4
}

# large 4|6 TO
large()
{
	local edge

	set_mode connected h1 "$2"
	for ((edge = HALF_PAGE; edge < 65520; edge += HALF_PAGE)); do
		sweep "$1" h1 "$2" $((edge - 8)) $((edge + 4))
	done
	sweep "$1" h1 "$2" 65516 65520
}

# charges MODE SIZE...: whatever the machine's page size, a packet holds little more than twice its own.
charges()
{
	local size charge

	set_mode "$1" h1 h2
	pings_at 4 h1 h2 "$(link_get h1 mtu)" -M 'do'
	for size in "${@:2}"; do
		charge=$("$TRAFFIC" charge h1 h2 "${NET4}2" "$size")
		expect "$charge > $size && $charge <= 2 * $size + 5120" "the charge for $size bytes"
	done
}

for family in 4 6; do
	for mode in datagram connected; do
		add_case "small_${mode}_ipv$family" small $mode $family
	done
done
add_case large_ipv4_with_srq large 4 h2
on_softib add_case large_ipv6_without_srq large 6 h3
add_case memory_of_a_datagram charges datagram 100 400 2000
add_case memory_of_a_connected_packet charges connected 400 2000 5000 9000 17000 33000 65000
add_cases small_on_an_idle_ring
run_cases "$@"
