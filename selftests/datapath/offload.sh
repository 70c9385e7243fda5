#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Segmentation and checksums, in the driver and in the HCA, and what ethtool and NAPI offer.
#
# h1 and h4 have no offloads, so that the stack of h4 checks every checksum. h2 has them all, like
# mlx5. h3 advertises checksums but, having no TSO, ignores every request for one.

# shellcheck source=selftests/lib/lib.sh
. "${0%/*}/lib/lib.sh"

# Several of the largest GSO packets, and an odd length.
BYTES=400001

setup()
{
	local host none=connectx:offloads=0

	ours_only
	hosts_up "h1,$none" h2,checksum=1,checksum_needs_lso=1,tso=1,block_loopback=1,moderation=1 \
		h3,checksum=1,checksum_needs_lso=1,connectx:offloads=0 "h4,$none"
	for host in h1 h2 h3; do
		reaches "$host" h4
	done
}

# statistic HOST PATTERN: prints the sum of the IP stack's counters that match.
statistic()
{
	local name value sum=0

	while read -r name value _; do
		[[ $name == \#* ]] || sum=$((sum + value))
	done < <(on "$1" nstat -asz "${@:2}")
	echo "$sum"
}

checksum_errors() { statistic "$1" '*InCsumErrors' IpInHdrErrors; }

has_checksum_errors() { (($(checksum_errors "$1") == $2)); }

# use_mode MODE FROM TO: on return, their packets take that transport.
use_mode()
{
	set_mode "$@"
	[[ $1 == datagram ]] || pings_at 4 "$2" "$3" 65520 -M 'do'
}

# carries FROM TO 4|6: TCP from memory and from a file, and UDP in even and odd segments.
carries()
{
	local address

	address=$(address_of "$3" "$2")
	"$TRAFFIC" tcp "$1" "$2" "$address" "$BYTES"
	"$TRAFFIC" sendfile "$1" "$2" "$address" "$BYTES"
	"$TRAFFIC" gso "$1" "$2" "$address" 1996 32
	"$TRAFFIC" gso "$1" "$2" "$address" 333 64
}

# arrives_intact MODE FROM 4|6 driver|hca: and that is who cuts TCP and makes the checksums.
arrives_intact()
{
	local mode=$1 from=$2 errors name after
	local -A before=() rose=()

	use_mode "$mode" "$from" h4
	errors=$(checksum_errors h4)
	for name in tso_sends checksums_made rc_sent; do
		fabric_counter "$from" "$name" "before[$name]"
	done
	carries "$from" h4 "$3"
	for name in "${!before[@]}"; do
		fabric_counter "$from" "$name" after
		rose[$name]=$((after > before[$name]))
	done
	expect_eq "$(checksum_errors h4)" "$errors" "checksum errors"
	[[ $mode == datagram ]] || expect_eq "${rose[rc_sent]}" 1 "use of the connection"
	[[ $4 == hca ]] && after=11 || after=00
	expect_eq "${rose[tso_sends]}${rose[checksums_made]}" "$after" "use of the HCA's offloads"
}

# Without these the stack would do the work, and the cases above would show nothing.
offloads_are_advertised()
{
	local host features feature

	for host in h1 h2 h3; do
		features=$(on "$host" ethtool -k ib0)
		for feature in tx-checksumming tx-{tcp,tcp6,udp}-segmentation; do
			expect_in "$features" "$feature: on"
		done
	done
}

# corruption_is_caught MODE TO 4|6
corruption_is_caught()
{
	local errors address

	use_mode "$1" h1 "$2"
	errors=$(checksum_errors "$2") address=$(address_of "$3" "$2")
	defer fault_clear h1
	fault_corrupt h1 all 1
	"$TRAFFIC" tcp h1 "$2" "$address" "$BYTES"
	fault_corrupt h1 all 1
	"$TRAFFIC" flood h1 "$address" 1000 1
	wait_for has_checksum_errors "$2" $((errors + 2))
}

hca_verifies_what_it_receives()
{
	use_mode datagram h1 h2
	rises h2 checksums_verified carries h1 h2 4
}

own_multicast_is_blocked_in_the_hca()
{
	rises h2 loopbacks_blocked "$TRAFFIC" reach h2 h4 "${NET4}255" 100
}

# shows HOST OPTION PATTERN: what ethtool prints, with its white space squeezed, matches.
shows()
{
	local words

	read -rd '' -a words < <(on "$1" ethtool "$2" ib0) || :
	# shellcheck disable=SC2053
	[[ ${words[*]} == *$3* ]] || fail "no \"$3\" in: ${words[*]}"
}

rings_change_under_traffic()
{
	local address posted

	use_mode datagram h1 h4
	address=$(link_get h1 address)
	flood_between h1 h4
	for size in 64 512; do
		fabric_counter h1 recv_wrs posted
		on h1 ethtool -G ib0 rx "$size" tx "$size"
		shows h1 -g "Current*RX: $size *TX: $size "
		wait_for has_carrier h1
		wait_for hca_count_reaches h1 recv_wrs $((posted + size))
		expect_eq "$(link_get h1 address)" "$address" "the link address"
		"$TRAFFIC" tcp h1 h4 "${NET4}4" "$BYTES"
	done
	expect_error "at least" on h1 ethtool -G ib0 tx 1
	expect_error "at least" on h1 ethtool -G ib0 rx 15
	expect_error "exceeds maximum" on h1 ethtool -G ib0 rx 100000
	shows h1 -g "Current*RX: 512 *TX: 512 "
}

there_is_one_channel()
{
	shows h1 -l "maximums:*Combined: $(nproc) Current*Combined: 1"
	on h1 ethtool -L ib0 combined 1
	expect_error "exceeds maximum" on h1 ethtool -L ib0 combined $(($(nproc) + 1))
	pings_at 4 h1 h4 100
}

# moderate USECS FRAMES: on h2, until clean-up.
moderate()
{
	defer on h2 ethtool -C ib0 adaptive-rx off rx-usecs 0 rx-frames 0
	on h2 ethtool -C ib0 adaptive-rx off rx-usecs "$1" rx-frames "$2"
	wait_for hca_count_is h2 last_cq_period "$1"
	hca_count_is h2 last_cq_count "$2"
}

# median_round_trip FROM TO: prints that of eleven pings, in whole milliseconds, if all are answered.
median_round_trip()
{
	on "$1" ping -n -c 11 -i 0.2 -W 20 "$NET4${2#h}" | grep -oP 'time=\K\d+' | sort -n |
		awk 'NR == 6 { median = $1 } END { if (NR == 11) print median }'
}

# A period starts with the first completion. So a packet of the stack's own, such as an MLD report,
# shortens the wait of a ping that follows it, and no single round trip proves anything.
static_moderation_delays_events()
{
	use_mode datagram h2 h4
	moderate 60000 1000
	shows h2 -c "Adaptive RX: off*rx-usecs: 60000 rx-frames: 1000 "
	expect "$(median_round_trip h4 h2) >= 60" "milliseconds of a round trip"
	expect_error "65535" on h2 ethtool -C ib0 rx-usecs 65536
	link_flap h2
	hca_count_is h2 last_cq_period 60000
}

# mlx5 takes periods of up to 4095 microseconds.
refused_moderation_changes_nothing()
{
	moderate 4095 1000
	expect_error "The HCA refused the values" on h2 ethtool -C ib0 rx-usecs 4096
	shows h2 -c "rx-usecs: 4095 rx-frames: 1000 "
	hca_count_is h2 last_cq_period 4095
	pings_at 4 h4 h2 100
}

# Sends more traffic, and tells whether the CQ of h2 has been set that many times.
adapts()
{
	"$TRAFFIC" tcp h4 h2 "${NET4}2" "$BYTES" && hca_count_reaches h2 cq_modifies "$1"
}

adaptive_moderation_reaches_the_cq()
{
	local changes

	use_mode datagram h2 h4
	moderate 7 7
	on h2 ethtool -C ib0 adaptive-rx on
	shows h2 -c "Adaptive RX: on"
	fabric_counter h2 cq_modifies changes
	wait_for adapts $((changes + 2))
	not hca_count_is h2 last_cq_period 7
	on h2 ethtool -C ib0 adaptive-rx off
	wait_for hca_count_is h2 last_cq_period 7
}

# Late events leave the packets for the socket to find.
sockets_can_busy_poll()
{
	use_mode datagram h2 h4
	if [[ $HCA == softib ]]; then moderate 20000 1000; else moderate 4095 1000; fi
	put_for_now /proc/sys/net/core/busy_read 50000
	"$TRAFFIC" tcp h4 h2 "${NET4}2" "$BYTES"
	expect "$(statistic h2 TcpExtBusyPollRxPackets) > 0" "packets found by busy polling"
	put /proc/sys/net/core/busy_read 0
	pings_at 4 h4 h2 100
}

# Prints how often a thread has gone to sleep.
sleeps() { awk '/^voluntary_ctxt_switches/ { print $2 }' "/proc/$1/status"; }

has_slept() { (($(sleeps "$1") > $2)); }

napi_can_be_threaded()
{
	local thread before

	defer link_put h4 threaded 0
	link_put h4 threaded 1
	thread=$(pgrep '^napi/ib0-')
	before=$(sleeps "$thread")
	use_mode datagram h1 h4
	carries h1 h4 4
	wait_for has_slept "$thread" $((before + 2))
	link_flap h4
	reaches h1 h4
}

# sends_are_timestamped MODE
sends_are_timestamped()
{
	use_mode "$1" h1 h4
	shows h1 -T software-transmit
	"$TRAFFIC" stamp h1 h4 "${NET4}4"
}

add_cases offloads_are_advertised hca_verifies_what_it_receives own_multicast_is_blocked_in_the_hca
for mode in datagram connected; do
	for family in 4 6; do
		name=${mode}_ipv$family
		[[ $name == datagram_ipv4 ]] && worker=hca || worker=driver
		add_case "${name}_without_offloads" arrives_intact $mode h1 $family driver
		add_case "${name}_with_checksum_and_tso" arrives_intact $mode h2 $family "$worker"
		add_case "${name}_with_checksum_alone" arrives_intact $mode h3 $family driver
		add_case "${name}_corruption_is_caught" corruption_is_caught $mode h4 $family
		add_case "${name}_corruption_is_caught_with_offloads" corruption_is_caught $mode h2 $family
	done
	add_case "${mode}_sends_are_timestamped" sends_are_timestamped $mode
done
add_cases rings_change_under_traffic there_is_one_channel
on_softib add_cases static_moderation_delays_events
[[ $HCA != connectx ]] || add_cases refused_moderation_changes_nothing
add_cases adaptive_moderation_reaches_the_cq sockets_can_busy_poll napi_can_be_threaded
run_cases "$@"
