#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Enhanced mode, where the HCA's driver carries the datagrams: mlx5's on the emulated ConnectX, and
# one of hfi1's kind on softib. h1 and h2 have it, and h3 is on plain verbs.

# shellcheck source=selftests/lib/faults.sh
. "${0%/*}/lib/faults.sh"
# shellcheck source=selftests/lib/links.sh
. "${0%/*}/lib/links.sh"

DATA_PATH=enhanced
PARTITIONS+='
blue=0x0001, ipoib, mtu=5: ALL=full;
odd=0x0002, ipoib, Q_Key=0x1234: ALL=full;'

setup()
{
	ours_only
	quick_stack
	hosts_up h1 h2 h3,enhanced=0
}

# by_provider HOST COMMAND...: the fabric sees the command's traffic take the HCA's own path.
by_provider()
{
	if [[ $HCA == softib ]]; then rises "$1" netdev_sends "${@:2}"; else rises "$1" steered "${@:2}"; fi
}

# carries FROM TO: the largest packet, TCP and multicast, over IPv4 and IPv6.
carries()
{
	local family

	reaches "$1" "$2"
	for family in 4 6; do
		pings_at "$family" "$1" "$2" "$(link_get "$1" mtu)" -M "do"
		transfers "$family" "$1" "$2" 4
	done
	"$TRAFFIC" reach "$1" "$2" 239.1.1.1 1996
	"$TRAFFIC" reach "$1" "$2" ff05::1:1 1996
}

is_chosen_where_the_hca_offers_it()
{
	link_is h1 data_path enhanced
	link_is h3 data_path verbs
	link_is h1 mtu 2044
	[[ $(link_get h1 address) == 80:* ]]
}

released_reports_stay()
{
	local names

	expect_in "$(on h1 ethtool -i ib0)" "driver: ipoib_rs"
	expect_in "$(on h1 ethtool ib0)" "Speed: 100000Mb/s"
	expect_in "$(on h1 "$HELPERS/ipoibstat" ib0)" enhanced
	names=$(on h3 ethtool -S ib0 | cut -d : -f 1)
	expect_in "$(on h1 ethtool -S ib0 | cut -d : -f 1)" "$names"
	expect_eq "$(on h1 ethtool -S ib0 | grep -cE ' [rt]x_(packets|bytes):')" 4 "the count of totals"
}

# mlx5's own answers, which are what ib_ipoib gives in enhanced mode.
mlx5_tells_its_board_and_link_settings()
{
	connectx_only
	expect_in "$(on h1 ethtool -i ib0)" $' (EMULATED)\n'
	expect_in "$(on h1 ethtool ib0)" "Auto-negotiation: off"
	not grep EMULATED < <(on h3 ethtool -i ib0)
}

each_packet_is_counted_once()
{
	local sent received

	reaches h1 h2
	sent=$(counter h1 tx_packets) received=$(counter h2 rx_packets)
	"$TRAFFIC" udp h1 h2 "${NET4}2" 1000 100
	wait_for counter_reaches h1 tx_packets $((sent + 100))
	sent=$(($(link_get h1 statistics/tx_packets) - sent))
	received=$(($(counter h2 rx_packets) - received))
	expect "$sent >= 100 && $sent < 150 && $received >= 100 && $received < 150" "the packets"
}

# in_connected_mode COMMAND...
in_connected_mode()
{
	defer set_mode datagram h1 h2 h3
	set_mode connected h1 h2 h3
	"$@"
}

connections_run_beside_it()
{
	local peer

	link_is h1 mtu 65520
	for peer in h2 h3; do
		wait_for connected_both_ways h1 "$peer"
		counted h1 tx_connected carries h1 "$peer"
		counted h1 rx_connected carries "$peer" h1
	done
	# ARP is always a datagram.
	on h1 ip neigh flush dev ib0
	by_provider h1 reaches h1 h2
}

send_is_timestamped_once()
{
	[[ $HCA == softib ]] || needs_linux 6.16 "software timestamps from mlx5"
	reaches h1 h3
	"$TRAFFIC" stamp h1 h3 "${NET4}3"
}

oversize_datagram_is_refused()
{
	counted h1 tx_oversize "$TRAFFIC" flood h1 "${NET4}255" 3000 1
}

# The stack hands over the segments of one send together.
batch_rings_one_doorbell()
{
	local sends doorbells

	needs_linux 6.11 "UDP segmentation without checksum offload"
	reaches h1 h2
	fabric_counter h1 netdev_sends sends
	fabric_counter h1 netdev_doorbells doorbells
	"$TRAFFIC" gso h1 h2 "${NET4}2" 1000 20
	sends=$(($(fabric_counter h1 netdev_sends) - sends))
	expect "$(fabric_counter h1 netdev_doorbells) - $doorbells + 10 < $sends" "doorbells"
}

# While the provider has stopped the queue, the qdisc collects packets for h2 and then one that will
# be parked. It hands them over as a batch, for whose end the provider would wait for ever.
batch_that_ends_elsewhere_is_sent()
{
	local received

	know_peer h1 "${NET4}99" 00:00:00:42:fe:80:00:00:00:00:00:00:02:00:00:00:00:10:00:00
	introduce h1 h2
	defer link_flap h1 h2
	wait_for pings h1 "${NET4}2"
	on_one_queue h1
	received=$(counter h2 rx_packets)
	defer mend
	fault_hold_sends h1 ud
	"$TRAFFIC" flood h1 "${NET4}2" 100 35
	"$TRAFFIC" flood h1 "${NET4}99" 100 1
	mend
	PATIENCE=5 wait_for counter_reaches h2 rx_packets $((received + 35))
}

# on_one_queue HOST: until clean-up, XPS gives every CPU the first transmit queue.
on_one_queue()
{
	put_for_now "$SYSFS/$1/class/net/ib0/queues/tx-0/xps_cpus" "$(printf %x $(((1 << $(nproc)) - 1)))"
}

packets_that_waited_outlast_a_full_queue()
{
	link_flap h1
	know_peer h1 "${NET4}2" "$(link_get h2 address)"
	"$TRAFFIC" udp h1 h2 "${NET4}2" 1000 60
}

flows_keep_their_order()
{
	link_flap h1
	know_peer h1 "${NET4}2" "$(link_get h2 address)"
	"$TRAFFIC" flows h1 h2 "${NET4}2" 100 16 30
}

failed_open_of_the_provider_is_an_error()
{
	local nth failures=0

	defer link_up h1
	defer mend
	for nth in {1..6}; do
		link_down h1
		fault_verb h1 modify_qp "$nth"
		link_up h1 || failures=$((failures + 1))
		mend
		link_up h1
		healthy h1 h2
	done
	# Four steps start the queue pair, and the fifth is the provider's.
	expect "$failures >= 5" "the opens that failed"
}

# Its MTU is above its parent's, in whose buffers mlx5 receives for it.
child_has_it_too()
{
	child_add blue 0x8001 1 h1 h3
	wait_for running blue h1 h3
	net_is h1 blue data_path enhanced
	wait_for net_is h1 blue mtu 4092
	reaches_on 1 h3 h1
	wait_for pings h3 10.1.0.1 -s 4064 -M "do"
	by_provider h1 streams h1 h3 10.1.0.3
	link_is h1 mtu 2044
	ip_on h1 "link set blue type ipoib mode connected"
	wait_for pings h1 10.1.0.3 -s 4000 -M "do"
	wait_for child_connects
	healthy h1 h2
}

# mlx5 counts a child's packet under the parent's channel that it came on.
child_receives_on_every_channel()
{
	connectx_only
	child_add blue 0x8001 1 h1 h3
	reaches_on 1 h3 h1
	"$TRAFFIC" flows h3 h1 10.1.0.1 100 32 10
}

child_connects()
{
	pings h1 10.1.0.3 && [[ $(on h1 ethtool -S blue) != *"tx_connected: 0"* ]]
}

# create_child makes it in the HCA's namespace, where mlx5 would not find its parent.
child_in_another_namespace_uses_verbs()
{
	link_put h1 create_child 0x8001
	defer link_put h1 delete_child 0x8001
	file_is /sys/class/net/ib0.8001/data_path verbs
	put /sys/class/net/ib0.8001/flags 0x1003
	wait_for file_is /sys/class/net/ib0.8001/carrier 1
}

child_says_that_it_needs_its_parent()
{
	connectx_only
	defer wait_for has_carrier h1
	defer link_up h1
	link_down h1
	child_add blue 0x8001 1 h1 h3
	wait_for net_is h1 blue no_carrier_reason "the parent interface, which receives for it, is down"
	net_is h1 blue carrier 0
	link_up h1
	wait_for running blue h1 h3
	reaches_on 1 h3 h1
}

foreign_qkey_gets_a_hint()
{
	child_add odd 0x8002 2 h1 h3
	wait_for running odd h1 h3
	if [[ $HCA == softib ]]; then reaches_on 2 h1 h3; else wait_for logged ipoib_enhanced=0; fi
}

child_follows_its_key_to_another_index()
{
	child_add blue 0x8001 1 h1 h3
	reaches_on 1 h1 h3
	defer healthy h1 h2
	defer sm_reload
	sm_reload 'Default=0x7fff, ipoib: ALL=full;'
	wait_for net_is h1 blue carrier 0
	sm_reload "${PARTITIONS/blue=/red=0x0003, ipoib: ALL=full;$'\n'blue=}"
	reaches_on 1 h1 h3
}

# The provider shows no source LID, so only the stack's repeated probes tell of the move.
moved_peer_is_found()
{
	reaches h1 h3
	give_lid h3 0x77
	wait_for pings h1 "${NET4}3"
}

mlx5_keeps_its_settings()
{
	connectx_only
	defer on h2 ethtool -L ib0 combined "$(nproc)"
	expect_in "$(on h2 ethtool -l ib0)" $'Combined:\t'"$(nproc)"
	flood_between h1 h2
	set_channels h2 1
	on h2 ethtool -G ib0 rx 256 tx 512
	# An older mlx5 forgets the interval that comes with a change of mode.
	on h2 ethtool -C ib0 adaptive-rx off
	on h2 ethtool -C ib0 rx-usecs 10
	expect_in "$(on h2 ethtool -g ib0)" $'TX:\t\t\t512'
	expect_in "$(on h2 ethtool -c ib0)" $'rx-usecs:\t10'
	healthy h2 h1
}

mlx5_offloads_are_used()
{
	local features feature

	connectx_only
	features=$(on h1 ethtool -k ib0)
	for feature in rx-checksumming tx-checksum-ipv6 tx-tcp6-segmentation receive-hashing; do
		expect_in "$features" "$feature: on"
	done
	expect_in "$features" "tx-udp-segmentation: on"
	rises h1 tso_sends transfers 6 h1 h3 4
	no_checksum_errors h3
}

mlx5_spreads_received_flows()
{
	local before=() channel

	connectx_only
	(($(nproc) > 1)) || skip "needs two CPUs"
	# The stack lets new packets overtake those that waited for ARP.
	reaches h3 h2
	before=("$(counter h2 rx0_packets)" "$(counter h2 rx1_packets)")
	"$TRAFFIC" flows h3 h2 "${NET4}2" 100 32 10
	for channel in 0 1; do
		counter_reaches h2 "rx${channel}_packets" $((before[channel] + 10))
	done
}

# mlx5_takes_hardware_timestamps [FROM]
mlx5_takes_hardware_timestamps()
{
	connectx_only
	[[ -d /sys/class/ptp ]] || skip "needs CONFIG_PTP_1588_CLOCK"
	expect_in "$(on h1 ethtool -T ib0)" hardware-receive
	"$TRAFFIC" hwstamp "${1:-h3}" h1 "${NET4}1"
	not "$TRAFFIC" hwstamp h1 h3 "${NET4}3"
}

# A connection would carry it past the queues that take timestamps.
timestamped_packet_avoids_the_connection()
{
	wait_for connected_both_ways h2 h1
	mlx5_takes_hardware_timestamps h2
}

parameter_chooses_plain_verbs()
{
	defer reload_driver
	reload_driver ipoib_enhanced=0
	link_is h1 data_path verbs
	healthy h1 h2
}

# softib's provider serves both drivers on a port. mlx5 has one parent, which ib_ipoib gets first.
beside_ib_ipoib()
{
	defer reload_driver
	defer driver_unload ipoib_rs ib_ipoib
	driver_unload ipoib_rs
	driver_load ib_ipoib
	driver_load ipoib_rs
	host_attach h1 ipoib_rs
	host_attach h2 ib_ipoib
	wait_for has_carrier h1 h2
	if [[ $HCA == softib ]]; then
		link_is h1 data_path enhanced
	else
		link_is h1 data_path verbs
		logged "using plain verbs"
	fi
	by_provider h2 carries h2 h1
	carries h1 h2
}

add_cases is_chosen_where_the_hca_offers_it released_reports_stay
add_case enhanced_to_enhanced by_provider h1 carries h1 h2
add_case enhanced_to_verbs by_provider h1 carries h1 h3
add_case verbs_to_enhanced by_provider h1 carries h3 h1
add_cases each_packet_is_counted_once send_is_timestamped_once
add_case connections_run_beside_it in_connected_mode connections_run_beside_it
add_case oversize_datagram_is_refused in_connected_mode oversize_datagram_is_refused
add_case mlx5_timestamped_packet_avoids_the_connection in_connected_mode \
	timestamped_packet_avoids_the_connection
add_cases packets_that_waited_outlast_a_full_queue flows_keep_their_order
on_softib add_cases batch_rings_one_doorbell batch_that_ends_elsewhere_is_sent \
	failed_open_of_the_provider_is_an_error
add_cases child_has_it_too child_receives_on_every_channel
add_cases child_in_another_namespace_uses_verbs child_says_that_it_needs_its_parent \
	foreign_qkey_gets_a_hint child_follows_its_key_to_another_index moved_peer_is_found \
	mlx5_keeps_its_settings mlx5_offloads_are_used mlx5_spreads_received_flows \
	mlx5_takes_hardware_timestamps parameter_chooses_plain_verbs beside_ib_ipoib
add_cases mlx5_tells_its_board_and_link_settings
run_cases "$@"
