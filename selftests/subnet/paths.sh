#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Known paths outlast the subnet manager, and the SA is asked about each port once. h3 is in
# enhanced mode, where the driver cannot see which LID a packet came from.

# shellcheck source=selftests/lib/faults.sh
. "${0%/*}/lib/faults.sh"
# shellcheck source=selftests/lib/links.sh
. "${0%/*}/lib/links.sh"

setup()
{
	ours_only
	hosts_up h1 h2 h3,enhanced=1
	# Its probes would keep idle peers from being forgotten.
	for host in h1 h2 h3; do
		on "$host" sysctl -q net.ipv6.conf.ib0.disable_ipv6=1
	done
}

has_no_peer() { on "$1" "$HELPERS/ipoibstat" --json ib0 | jq -e '.[0].peers == []'; }

# asks_at_most COUNT HOST COMMAND...: the path queries of the host's ib0 during the command.
asks_at_most()
{
	local before

	before=$(counter "$2" path_queries)
	"${@:3}"
	expect "$(counter "$2" path_queries) - $before <= $1" "path queries"
}

# talk_and_forget HOST HOST: they know each other's paths, and have no peers.
talk_and_forget()
{
	age_quickly "$1"
	age_quickly "$2"
	introduce "$1" "$2"
	wait_for pings "$1" "$NET4${2#h}"
	wait_for has_no_peer "$1"
	wait_for has_no_peer "$2"
}

without_subnet_manager()
{
	defer wait_for has_carrier h1 h2 h3
	defer sm_start
	sm_stop
	"$@"
}

# idle_peer_needs_no_sa MODE HOST
idle_peer_needs_no_sa()
{
	defer set_mode datagram h1 "$2"
	set_mode "$1" h1 "$2"
	talk_and_forget h1 "$2"
	scoped without_subnet_manager pings_at 4 h1 "$2" "$(link_get h1 mtu)" -M "do"
}

# A new subnet manager casts doubt on every path, and this one never answers.
doubted_path_is_used_while_the_query_is_out()
{
	talk_and_forget h1 h2
	defer mend
	fault_sa_path h1 drop
	rises h1 sa_joins_sent port_reregister h1
	counted h1 path_queries pings_at 4 h1 h2 100
}

idle_peer_is_followed_to_a_new_lid()
{
	talk_and_forget h1 h2
	give_lid h2 0x50
	wait_for has_carrier h2
	introduce h1 h2
	wait_for pings h2 "${NET4}1"
}

# pod_add POD HOST: a container with a child of the host's ib0, on the same network.
pod_add()
{
	namespace_add "$1"
	ip_on "$2" "link add link ib0 name net1 type ipoib" "link set net1 netns $1"
	defer ip_on "$1" "link del net1"
	ip_on "$1" "address add $NET4${1#h}/24 dev net1" "link set net1 up"
	wait_for running net1 "$1"
}

# The containers have sent nothing to each other's ports. Their hosts have.
containers_use_the_paths_of_their_hosts()
{
	pod_add h11 h1
	pod_add h13 h3
	wait_for pings h1 "${NET4}3"
	scoped without_subnet_manager wait_for pings h11 "${NET4}13"
}

partitions_do_not_share_paths()
{
	defer sm_reload
	sm_reload "$PARTITIONS" 'blue=0x0001, ipoib: ALL=full;'
	child_add blue 0x8001 1 h1 h2
	wait_for pings h1 "${NET4}2"
	wait_for pings h1 10.1.0.2
	[[ $(on h1 ethtool -S blue) != *"path_queries: 0"* ]]
}

reaches_queue_pairs()
{
	local dropped

	fabric_counter h2 drop_no_qp dropped
	spray h1 queue_pairs "$1" h2
	wait_for hca_count_reaches h2 drop_no_qp $((dropped + $1))
}

queue_pairs_of_one_port_cost_one_query()
{
	# The answer to a late probe from h3 would cost a query too.
	link_flap h1 h2 h3
	defer link_flap h1
	asks_at_most 1 h1 reaches_queue_pairs 500
}

# A bond with arp_interval=1000 does the same.
regular_arp_costs_few_queries()
{
	link_flap h3
	wait_for pings h1 "${NET4}3"
	asks_at_most 3 h3 on h1 arping -b -c 10 -I ib0 "${NET4}3"
}

# Each sweep forgets the LIDs to which no path leads.
sends_through_sweeps()
{
	local deadline=$((SECONDS + 4))

	while ((SECONDS < deadline)); do
		"$TRAFFIC" udp h2 h1 "${NET4}1" 100 1
		pause 0.2
	done
}

one_way_sender_costs_one_query()
{
	age_quickly h1
	introduce h1 h2
	asks_at_most 1 h1 sends_through_sweeps
}

add_case idle_datagram_peer_needs_no_sa idle_peer_needs_no_sa datagram h3
add_case idle_connected_peer_needs_no_sa idle_peer_needs_no_sa connected h2
on_softib add_cases doubted_path_is_used_while_the_query_is_out
add_cases containers_use_the_paths_of_their_hosts partitions_do_not_share_paths \
	queue_pairs_of_one_port_cost_one_query regular_arp_costs_few_queries \
	one_way_sender_costs_one_query idle_peer_is_followed_to_a_new_lid
run_cases "$@"
