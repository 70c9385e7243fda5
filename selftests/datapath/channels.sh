#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Several queues on plain verbs: ethtool -L, and which queue and vector each packet takes.

# shellcheck source=selftests/lib/faults.sh
. "${0%/*}/lib/faults.sh"

DATA_PATH=verbs

setup()
{
	ours_only
	(($(nproc) > 1)) || skip "needs two CPUs"
	quick_stack
	hosts_up h1 h2 h3=ib_ipoib h4
}

channels_are() { expect_eq "$(on "$1" ethtool -l ib0 | tail -n 1)" $'Combined:\t'"$2" "the channels"; }

# with_two COMMAND...: on h1, until clean-up.
with_two()
{
	defer wait_for has_carrier h1
	defer set_channels h1 1
	set_channels h1 2
	wait_for has_carrier h1
	"$@"
}

# queue_packets HOST QUEUE: prints how many the stack has given to that transmit queue.
queue_packets()
{
	on "$1" tc -s qdisc show dev ib0 | awk -v parent="parent [0-9a-f]*:$(($2 + 1)) " \
		'$0 ~ parent { getline; print $4 }'
}

# queues_used COMMAND...: prints the queues of h1 that took at least 30 packets meanwhile, which
# is one flow of in_order. Flows are hashed, so a queue may get few of them.
queues_used()
{
	local before=("$(queue_packets h1 0)" "$(queue_packets h1 1)") queue used=()

	"$@" >&2
	for queue in 0 1; do
		(($(queue_packets h1 "$queue") < before[queue] + 30)) || used+=("$queue")
	done
	echo "${used[*]}"
}

# in_order TO [BYTES]: 16 flows from h1, whose sender moves to another CPU for each round.
in_order() { "$TRAFFIC" flows h1 "$1" "$NET4${1#h}" "${2:-100}" 16 30; }

starts_with_one_of_a_channel_for_each_cpu()
{
	expect_eq "$(on h1 ethtool -l ib0 | grep Combined | cut -f 2 | xargs)" "$(nproc) 1"
	uses_queues h1 ib0 1
}

impossible_counts_change_nothing()
{
	local changes

	changes=$(link_get h1 carrier_changes)
	not set_channels h1 0
	not set_channels h1 $(($(nproc) + 1))
	not on h1 ethtool -L ib0 rx 1
	channels_are h1 1
	link_is h1 carrier_changes "$changes"
}

address_stays_and_queue_pairs_come_and_go()
{
	local address pairs

	address=$(link_get h1 address)
	fabric_counter h1 live_ud_qp pairs
	defer set_channels h1 1
	set_channels h1 2
	channels_are h1 2
	uses_queues h1 ib0 2
	hca_count_is h1 live_ud_qp $((pairs + 1))
	link_is h1 address "$address"
	healthy h1 h2
	set_channels h1 1
	hca_count_is h1 live_ud_qp "$pairs"
	healthy h1 h2
}

count_is_kept_while_down()
{
	local pairs

	fabric_counter h1 live_ud_qp pairs
	defer wait_for has_carrier h1
	defer set_channels h1 1
	defer link_up h1
	link_down h1
	set_channels h1 2
	hca_count_is h1 live_ud_qp "$pairs"
	link_up h1
	channels_are h1 2
	hca_count_is h1 live_ud_qp $((pairs + 1))
	healthy h1 h2
}

# datagram_flows_spread TO
datagram_flows_spread()
{
	reaches h1 "$1"
	expect_eq "$(queues_used in_order "$1")" "0 1" "the queues"
	transfers 4 h1 "$1" 8
	transfers 6 "$1" h1 8
}

# Each send of the helper has a socket, and so a flow, of its own.
send_to_a_group()
{
	for _ in {1..8}; do
		"$TRAFFIC" flood h1 239.1.1.1 100 20
	done
}

multicast_takes_the_first_queue()
{
	"$TRAFFIC" reach h1 h2 239.1.1.1 100
	expect_eq "$(queues_used send_to_a_group)" 0 "the queues"
}

# tc can put any packet on any queue, whatever the driver would choose.
force_second_queue()
{
	modprobe -qa act_skbedit cls_matchall sch_ingress || skip "needs act_skbedit"
	on h1 tc qdisc add dev ib0 clsact
	defer on h1 tc qdisc del dev ib0 clsact
	on h1 tc filter add dev ib0 egress matchall action skbedit queue_mapping 1
}

own_multicast_from_another_queue_is_not_received()
{
	local received

	force_second_queue
	subscribe h1 239.1.1.1
	"$TRAFFIC" reach h2 h1 239.1.1.1 100
	"$TRAFFIC" reach h1 h2 239.1.1.1 100
	received=$(counter h1 multicast)
	expect_eq "$(queues_used send_to_a_group)" 1 "the queues"
	reaches h1 h2
	expect "$(counter h1 multicast) < $received + 20" "multicast packets received"
}

# connected COMMAND...: h1 has a connection each way with h2 and with h4.
connected()
{
	defer set_mode datagram h1 h2 h4
	set_mode connected h1 h2 h4
	wait_for connected_both_ways h1 h2
	wait_for connected_both_ways h1 h4
	"$@"
}

each_peer_has_one_queue()
{
	local first second

	first=$(queues_used in_order h2)
	second=$(queues_used in_order h4)
	expect_in "0,1 1,0" "${first:-none},${second:-none}"
	transfers 4 h1 h4 8
	transfers 4 h4 h1 8
}

connections_take_packets_from_any_queue()
{
	force_second_queue
	rises h2 rc_received in_order h2 5000
	rises h4 rc_received in_order h4 5000
}

each_channel_has_its_own_buffers()
{
	local before

	fabric_counter h1 live_srq before
	connected hca_count_is h1 live_srq $((before + 2))
}

# interrupts: prints how many each completion vector of h1 has had.
interrupts()
{
	awk -v name="^mlx5_comp[0-9]+@pci:$(hca_function h1)" -v cpus="$(nproc)" \
		'$NF ~ name { n = 0; for (i = 2; i <= cpus + 1; i++) n += $i; print n }' /proc/interrupts
}

# busiest_vector FROM: prints the one that interrupts h1 most while that host pings it in vain.
busiest_vector()
{
	local before

	before=$(interrupts)
	not on "$1" ping -nq -c 100 -i 0.01 -W 0.1 "${NET4}1" >&2
	paste <(interrupts) - <<<"$before" | awk '{ print $1 - $2, NR }' | sort -n | tail -n 1 | cut -d ' ' -f 2
}

connections_spread_over_vectors()
{
	connectx_only
	# The completions of replies would interrupt too, on the vector of their own channel.
	defer on h1 sysctl -q net.ipv4.icmp_echo_ignore_all=0
	on h1 sysctl -q net.ipv4.icmp_echo_ignore_all=1
	expect "$(busiest_vector h2) != $(busiest_vector h4)" "the vectors of two connections"
}

# parked_packets_keep_their_order MODE BYTES: the flows run on while their way is found.
parked_packets_keep_their_order()
{
	local round

	defer set_mode datagram h1
	set_mode "$1" h1
	for ((round = 0; round < 4; round++)); do
		link_flap h1
		scoped in_order_without_arp "$2"
	done
}

in_order_without_arp()
{
	know_peer h1 "${NET4}2" "$(link_get h2 address)"
	in_order h2 "$1"
}

# changes_under_traffic MODE
changes_under_traffic()
{
	local round transfer

	defer set_mode datagram h1 h2
	set_mode "$1" h1 h2
	patient_tcp h1 h2
	flood_between h1 h2
	stream h1 h2 "${NET4}2"
	transfer=$!
	for ((round = 0; round < $(repeats 3); round++)); do
		set_channels h1 2
		healthy h1 h2
		set_channels h1 1
		healthy h1 h2
	done
	stop "$transfer"
}

# failed_change_keeps_the_old_count VERB NTH
failed_change_keeps_the_old_count()
{
	local objects

	link_flap h1
	fabric_counter h1 live_cq objects
	defer mend
	fault_verb h1 "$@"
	not set_channels h1 2
	channels_are h1 1
	hca_count_is h1 live_cq "$objects"
	healthy h1 h2
}

add_cases starts_with_one_of_a_channel_for_each_cpu impossible_counts_change_nothing \
	address_stays_and_queue_pairs_come_and_go count_is_kept_while_down
add_case datagram_flows_spread with_two datagram_flows_spread h2
add_case ib_ipoib_receives_from_every_queue with_two datagram_flows_spread h3
for name in multicast_takes_the_first_queue own_multicast_from_another_queue_is_not_received; do
	add_case $name with_two $name
done
for name in each_peer_has_one_queue connections_take_packets_from_any_queue; do
	add_case $name with_two connected $name
done
on_softib add_case each_channel_has_its_own_buffers with_two each_channel_has_its_own_buffers
add_case connections_spread_over_vectors with_two connected connections_spread_over_vectors
add_case parked_datagrams_keep_their_order with_two parked_packets_keep_their_order datagram 100
add_case packets_for_a_connection_keep_their_order with_two parked_packets_keep_their_order connected 5000
for mode in datagram connected; do
	add_case "changes_under_${mode}_traffic" changes_under_traffic $mode
done
on_softib add_case no_cq_keeps_the_old_count failed_change_keeps_the_old_count create_cq 1
on_softib add_case no_qp_keeps_the_old_count failed_change_keeps_the_old_count create_qp 1
on_softib add_case failed_start_keeps_the_old_count failed_change_keeps_the_old_count modify_qp 3
run_cases "$@"
