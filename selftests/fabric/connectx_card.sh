#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The emulated ConnectX itself, checked with the kernel's mlx5 drivers and ib_ipoib alone.
#
# h1 and h2 offer enhanced IPoIB. h3 and h4 hide it, and so use plain verbs.

# shellcheck source=selftests/lib/links.sh
. "${0%/*}/lib/links.sh"

setup()
{
	connectx_only
	hosts_up h1=ib_ipoib,enhanced=1 h2=ib_ipoib,enhanced=1 h3=ib_ipoib h4=ib_ipoib
}

looks_like_a_connectx_4()
{
	local status

	status=$(ibstat h1)
	expect_in "$status" "CA type: MT4115"
	expect_in "$status" "State: Active"
	expect_in "$status" "Rate: 100"
	expect_in "$status" "Port GUID: $(port_guid h1)"
}

opensm_finds_every_card()
{
	expect_eq "$(ibnetdiscover --Ca sm --ports | grep -c '^CA.* 4x EDR ')" 5 "the count of cards"
}

only_enhanced_mode_has_channels()
{
	expect_in "$(on h1 ethtool -l ib0)" $'Combined:\t'"$(nproc)"
	expect_error "not supported" on h3 ethtool -l ib0
}

# carries FROM TO: the largest packet, TCP and multicast, over IPv4 and IPv6.
carries()
{
	local family

	for family in 4 6; do
		pings_at "$family" "$1" "$2" "$(link_get "$1" mtu)" -M "do"
		transfers "$family" "$1" "$2" 8
	done
	"$TRAFFIC" reach "$1" "$2" 239.1.1.1 1996
	"$TRAFFIC" reach "$1" "$2" ff05::1:1 1996
}

# offloads FROM TO: the receiver's stack checks what the sender's card has made.
offloads()
{
	on "$1" ethtool -K ib0 tso on
	defer on "$2" ethtool -K ib0 rx on
	on "$2" ethtool -K ib0 rx off
	rises "$1" tso_sends rises "$1" checksums_made carries "$1" "$2"
	expect_in "$(on "$2" nstat -asz TcpInCsumErrors | tr -s ' ')" "TcpInCsumErrors 0 "
}

plain_verbs_connect()
{
	defer set_mode datagram h3 h4
	set_mode connected h3 h4
	wait_for connects h3 h4
	rises h4 rc_received carries h3 h4
}

rss_spreads_flows()
{
	local port before=() channel

	(($(nproc) > 1)) || skip "needs two CPUs"
	for channel in 0 1; do
		before+=("$(counter h2 "rx${channel}_packets")")
	done
	for ((port = 5000; port < 5064; port++)); do
		echo "echo >/dev/udp/${NET4}2/$port"
	done | on h1 bash
	for channel in 0 1; do
		wait_for counter_reaches h2 "rx${channel}_packets" $((before[channel] + 10))
	done
}

one_channel_takes_every_flow()
{
	defer on h2 ethtool -L ib0 combined "$(nproc)"
	on h2 ethtool -L ib0 combined 1
	rises h2 steered carries h1 h2
}

child_is_steered_by_its_own_qp()
{
	defer sm_reload
	sm_reload "$PARTITIONS" 'Blue=0x0001, ipoib: ALL=full;'
	# With the queues that ib_ipoib asks for, mlx5 gives a child fewer channels than its parent, and
	# crashes on a packet that comes by one of the others.
	net_add h1 blue 1 "link ib0 numtxqueues 64 type ipoib pkey 0x8001"
	child_add blue 0x8001 1 h3
	wait_for running blue h1 h3
	rises h1 steered reaches_on 1 h3 h1
	expect "$(net_get h1 blue statistics/rx_packets) > 0" "packets on the child"
}

cable_can_be_pulled()
{
	defer cable_plug h1
	cable_pull h1
	wait_for link_is h1 carrier 0
	expect_in "$(ibstat h1)" "Physical state: Polling"
	cable_plug h1
	wait_for has_carrier h1
	reaches h1 h3
}

add_cases looks_like_a_connectx_4 opensm_finds_every_card only_enhanced_mode_has_channels
add_case enhanced_to_enhanced rises h2 steered carries h1 h2
add_case enhanced_to_plain offloads h1 h3
add_case plain_to_enhanced offloads h3 h1
add_case plain_to_plain rises h4 checksums_verified carries h3 h4
add_cases plain_verbs_connect rss_spreads_flows one_channel_takes_every_flow \
	child_is_steered_by_its_own_qp cable_can_be_pulled
run_cases "$@"
