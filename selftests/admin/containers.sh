#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Children of h1's interface serve as the interfaces of containers.

# shellcheck source=selftests/lib/links.sh
. "${0%/*}/lib/links.sh"

setup()
{
	# Without an SRQ, a hundred interfaces of ib_ipoib fit in the guest's memory too.
	hosts_up h1,softib:srq=0 h2
	net_up h2 ib0 1
}

# pod_add HOST COMMAND...: a namespace, to which the ip commands on h1 give net1.
pod_add()
{
	namespace_add "$1"
	ip_on h1 "${@:2}"
	defer ip_on "$1" "link del net1"
	net_up "$1" net1 1
	wait_for running net1 "$1"
}

child_is_made_and_then_moved()
{
	pod_add h11 "link add link ib0 name temporary type ipoib mode datagram umcast 1" \
		"link set temporary netns h11 name net1"
	on h11 arping -A -c 1 -I net1 10.1.0.11
	wait_for pings h11 10.1.0.2
}

child_is_made_in_place()
{
	pod_add h12 "link add link ib0 name net1 netns h12 type ipoib"
	reaches_on 1 h12 h2
	ip_on h1 "address add 10.1.0.1/24 dev ib0"
	defer ip_on h1 "address del 10.1.0.1/24 dev ib0"
	streams h12 h1 10.1.0.1
}

child_asks_for_eight_queues()
{
	local cpu queues

	pod_add h13 "link add link ib0 name net1 netns h13 numtxqueues 8 numrxqueues 8 type ipoib"
	queues=("$SYSFS"/h13/class/net/net1/queues/*)
	queues=("${queues[@]##*/}")
	# A kernel without CONFIG_RPS shows no receive queue.
	[[ ${queues[*]} == tx-0 ]] || expect_eq "${queues[*]}" "rx-0 tx-0" queues
	for ((cpu = $(nproc) - 1; cpu >= 0; cpu--)); do
		taskset -c "$cpu" "$TRAFFIC" tcp h13 h2 10.1.0.2 200000
	done
}

returned()
{
	local links=(/sys/class/net/pod*)

	((${#links[@]} == $1))
}

# A child outlives its namespace and returns to the initial one, as a physical interface does.
many_children()
{
	local pods i objects peers

	fabric_counter h1 live_ud_qp objects
	for ((i = 128; i < 128 + $1; i++)); do
		pods+=("pod$i")
	done
	printf 'netns add %s\n' "${pods[@]}" | ip -batch -
	defer pods_del "${pods[@]}"
	for i in "${pods[@]}"; do
		echo "link add link ib0 name $i netns $i group 7 type ipoib"
	done | on h1 ip -batch -
	hca_count_is h1 live_ud_qp $((objects + $1))
	for i in "${pods[@]}"; do
		ip_on "$i" "address add 10.1.0.${i#pod}/24 dev $i" "link set $i up"
	done
	# The static busybox starts in a fraction of the time.
	# shellcheck disable=SC2016
	on h2 busybox sh -ec 'for host; do busybox ping -qc 1 -W 30 "10.1.0.$host"; done' - "${pods[@]#pod}"
	peers=$(on h2 ip neigh show 10.1.0.128/25 | awk '$4 == "lladdr" && !seen[$5]++' | wc -l)
	expect_eq "$peers" "$1" "distinct link addresses"

	pods_del "${pods[@]}"
	wait_for returned "$1"
	ip link del group 7
	not compgen -G '/sys/class/net/pod*'
	wait_for hca_count_is h1 live_ud_qp "$objects"
	wait_for pings h1 "${NET4}2"
}

# The kernel dismantles them together, in the background.
pods_del() { [[ ! -e /run/netns/$1 ]] || printf 'netns del %s\n' "$@" | ip -batch -; }

# locks_for_rename OLD NEW: prints how many mutexes the workers take for the rename of a link on h1.
locks_for_rename()
{
	put "$TRACING/trace" ''
	put "$TRACING/tracing_on" 1
	ip_on h1 "link set $1 name $2"
	wait_for test -e "/sys/kernel/debug/ipoib/$2_path"
	# This waits for RTNL, and so for the end of that work.
	ip_on h1 "link set lo up"
	put "$TRACING/tracing_on" 0
	grep -c 'kworker.*mutex_lock <-.*ipoib' "$TRACING/trace"
}

# Container plugins give every child the same name, and only one can have it in debugfs.
same_names_cost_no_more_than_different_ones()
{
	local pods=(pod{1..40}) pod different same

	ours_only
	trace_function mutex_lock
	printf 'netns add %s\n' "${pods[@]}" | ip -batch -
	defer pods_del "${pods[@]}"
	for pod in "${pods[@]}"; do
		echo "link add link ib0 name $pod netns $pod type ipoib"
	done | on h1 ip -batch -
	ip_on h1 "link add link ib0 name first type ipoib"
	different=$(locks_for_rename first second)
	for pod in "${pods[@]}"; do
		ip_on "$pod" "link set $pod name net1"
	done
	same=$(locks_for_rename second third)
	ip_on h1 "link del third"
	expect "$different > 0 && $same < 3 * $different" "locks taken"
	for pod in "${pods[@]}"; do
		wait_for test -e /sys/kernel/debug/ipoib/net1_path
		ip_on "$pod" "link del net1"
	done
	not test -e /sys/kernel/debug/ipoib/net1_path
}

add_cases child_is_made_and_then_moved child_is_made_in_place child_asks_for_eight_queues \
	same_names_cost_no_more_than_different_ones
if ((FULL)) || [[ ! -e /sys/kernel/debug/kmemleak ]]; then count=100; else count=4; fi
add_case "${count}_children_in_${count}_namespaces" many_children $count
run_cases "$@"
