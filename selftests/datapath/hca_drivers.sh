#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What the drivers of real HCAs do, beyond the letter of the verbs.
#
# h1 is like hfi1 and h2 like mlx4 without TSO. Paths to h2 have service level 1, and all else 0.

# shellcheck source=selftests/lib/faults.sh
. "${0%/*}/lib/faults.sh"

setup()
{
	ours_only
	PARTITIONS='Default=0x7fff, ipoib, mtu=5: ALL=full;'
	sm_route_on_sl 1 0x0002c90300000201
	hosts_up h1,dma=virtual,mtu=10240 \
		h2,node_guid=0x0002c90300000200,checksum=1,driver_id=mlx4,flow_steering=1 h3,mtu=10240
	# Then the only traffic is that of the cases.
	for host in h1 h2 h3; do
		on "$host" sysctl -q net.ipv6.conf.ib0.disable_ipv6=1
	done
}

# afresh: h1 has new rings, and a path to h3 alone.
afresh()
{
	link_flap h1
	introduce h1 h2 h3
	pings_at 4 h1 h3 100
}

# undisturbed COMMAND...: from a fresh start, h1 keeps its carrier, and is left with nothing in flight.
undisturbed()
{
	local changes runts

	afresh
	changes=$(link_get h1 carrier_changes)
	runts=$(counter h1 rx_runt)
	"$@"
	wait_for link_is h1 queues/tx-0/byte_queue_limits/inflight 0
	pings_at 4 h1 h3 100
	link_is h1 carrier_changes "$changes"
	expect_eq "$(counter h1 rx_runt)" "$runts" rx_runt
}

# The held datagrams are in the ring's own buffers, which a whole ring of others would overwrite.
overtaken_datagrams_stay_intact()
{
	local held posted overtakes

	put_for_now "$SYSFS/h1/class/net/ib0/queues/tx-0/byte_queue_limits/limit_min" 1000000
	afresh
	pings_at 4 h1 h2 100
	defer mend
	fault_hold_sl h1 1
	fabric_counter h1 send_wrs posted
	fabric_counter h1 overtakes overtakes
	spawn "$TRAFFIC" udp h1 h2 "${NET4}2" 100 8
	held=$!
	wait_for hca_count_reaches h1 send_wrs $((posted + 8))
	"$TRAFFIC" flood h1 "${NET4}3" 200 140
	wait_for hca_count_reaches h1 overtakes $((overtakes + 100))
	mend
	wait "$held"
}

# On any other port a busy ring would leave its last small sends unsignalled, and no later send of
# their level comes.
service_level_changes_after_unsignalled_sends()
{
	pings_at 4 h1 h2 100
	"$TRAFFIC" udp h1 h3 "${NET4}3" 100 75
	"$TRAFFIC" udp h1 h2 "${NET4}2" 1000 200
}

two_service_levels_carry_tcp()
{
	local first

	stream h1 h3 "${NET4}3"
	first=$!
	transfers 4 h1 h2 8
	stop "$first"
	no_checksum_errors h2 h3
}

# refuses SIZE COUNT: that many datagrams, which the HCA refuses, are counted and nothing else.
refuses()
{
	local failed

	failed=$(counter h1 tx_failed)
	defer mend
	fault_refuse_over h1 150
	"$TRAFFIC" flood h1 "${NET4}3" "$1" "$2"
	wait_for counter_reaches h1 tx_failed $((failed + $2))
	expect_eq "$(counter h1 tx_failed)" $((failed + $2)) tx_failed
}

# Packets that have waited for a path are posted as one chain.
chain_ends_in_a_refusal()
{
	local small queries

	defer mend
	fault_refuse_over h1 1000
	fault_sa_path h1 hold
	fabric_counter h1 sa_paths_sent queries
	spawn "$TRAFFIC" udp h1 h2 "${NET4}2" 500 3
	small=$!
	wait_for hca_count_reaches h1 sa_paths_sent $((queries + 1))
	"$TRAFFIC" flood h1 "${NET4}2" 2000 1
	counted h1 tx_failed fault_sa_path h1 pass
	wait "$small"
}

datagrams_larger_than_it_sends_are_received()
{
	local bytes

	link_is h1 mtu 8188
	pings_at 4 h1 h3 8188 -M "do"
	bytes=$(link_get h1 statistics/rx_bytes)
	counted h1 rx_packets inject_ud h1 "$(link_qpn h1)" 08000000 10240
	expect "$(link_get h1 statistics/rx_bytes) - $bytes >= 10236" "bytes received"
}

checksums_need_no_tso_on_mlx4()
{
	rises h2 checksums_made "$TRAFFIC" udp h2 h1 "${NET4}1" 1000 4
	no_checksum_errors h1
}

queue_pair_is_marked_for_flow_steering() { hca_count_is h2 netif_qps 1; }

# On a virtual function of mlx4, each request would be an error in the hypervisor's log.
port_info_is_not_asked_for_a_known_rate()
{
	link_flap h2
	link_is h2 speed 100000
	hca_count_is h2 local_port_infos 0
}

# ring_maximum INTERFACE: prints the deepest send ring.
ring_maximum() { ethtool -g "$1" | awk '$1 == "TX:" && !seen++ { print $2 }'; }

# mlx5 advertises 8192 sends, and has room for 5461 of ours.
send_queue_shrinks_to_fit()
{
	driver_unload "$DRIVER"
	hca_add mlx5 send_queue_blocks=32768
	defer hca_del mlx5
	driver_load "$DRIVER" send_queue_size=8192 ports=mlx5:1,h3:1
	port_has_link h3
	expect_eq "$(ring_maximum "${LINKS[0]}")" 8192 "the ring on h3"
	port_has_link mlx5
	expect_eq "$(ring_maximum "${LINKS[0]}")" 4096 "the ring on mlx5"
	logged "the HCA has room for only 4096 sends"
	ip link set "${LINKS[0]}" up
	wait_for file_is "/sys/class/net/${LINKS[0]}/carrier" 1
}

add_cases overtaken_datagrams_stay_intact
add_case service_level_changes_after_unsignalled_sends \
	undisturbed service_level_changes_after_unsignalled_sends
add_cases two_service_levels_carry_tcp
add_case refused_datagram_is_only_counted undisturbed refuses 1000 1
add_case refused_copies_are_only_counted undisturbed refuses 200 300
add_case refused_datagram_spares_its_chain undisturbed chain_ends_in_a_refusal
add_cases datagrams_larger_than_it_sends_are_received \
	checksums_need_no_tso_on_mlx4 queue_pair_is_marked_for_flow_steering \
	port_info_is_not_asked_for_a_known_rate send_queue_shrinks_to_fit
run_cases "$@"
