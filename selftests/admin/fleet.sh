#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# ipoibstat on many nodes: host lists, expectations, advice, and nodes that run ib_ipoib.

# shellcheck source=selftests/lib/links.sh
. "${0%/*}/lib/links.sh"
# shellcheck source=selftests/lib/ipoibstat.sh
. "$LIB/ipoibstat.sh"

PARTITIONS+=' red=0x0001, ipoib: ALL=full;'

setup()
{
	ours_only
	hosts_up h1 h2 h3 h4=ib_ipoib
}

on_stock() { on h4 "$HELPERS/ipoibstat" "$@"; }

# node001 is h1 itself, each tenth node is dead, and h2 and h3 have the addresses of the others.
add_500_nodes()
{
	local n host address batch=()

	name_host 127.0.1.1 elsewhere
	for ((n = 1; n <= 500; n++)); do
		address=10.5.$((n / 250)).$((n % 250 + 1)) host=$((n == 1 ? 1 : n % 3 ? 2 : 3))
		printf '%s node%03d\n' "$address" "$n"
		((n % 10 == 0)) || batch[host]+="address add $address/16 dev ib0"$'\n'
	done >>/etc/hosts
	for host in 1 2 3; do
		defer on "h$host" ip address flush dev ib0 to 10.5.0.0/16
		on "h$host" ip -batch - <<<"${batch[host]}"
	done
}

checks_500_nodes_side_by_side()
{
	local report start queries timeout=$((PATIENCE / 3))

	add_500_nodes
	defer link_flap h1 h2 h3
	start=$SECONDS queries=$(fabric_counter h1 sa_requests_sent)
	report=$(ipoibstat --timeout "$timeout" --check 'node[001-500]' && echo "exit status 0" || echo "exit status $?")
	say "500 nodes took $((SECONDS - start)) s with a timeout of $timeout s"
	expect "$SECONDS - $start <= 2 * $timeout" "the time that it took"
	expect "$(fabric_counter h1 sa_requests_sent) - $queries <= 20" "the queries to the SA about two ports"
	expect_in "$report" "node001 (ib0): ok"
	expect_in "$report" "node499 (10.5.1.250): ok"
	expect_in "$report" "Summary: 500 checked, 450 ok, 50 broken
     50  neighbour, no answer to ARP or neighbour discovery: node[010,020,030,"
	expect_in "$report" $'490,500]\nexit status 1'
}

# Debian gives a node's own name a loopback address.
takes_its_own_name_wherever_that_leads()
{
	name_host 127.0.1.1 myself
	passes myself "myself (ib0): ok" "manager     ok"
	exits 0 "Summary: 3 checked, 3 ok" ipoibstat --check "${NET4}[2-3]" myself
}

fails_unless_it_has_what_is_expected()
{
	exits 0 "ib0: up" ipoibstat --expect 'links=1, rate=100 Gb/s, mtu=2044, mode=Datagram, driver=ipoib_rs'
	exits 1 "expected links=8,rate=400 Gb/s, but the node has 0 such; ib0 runs at 4X EDR, 100 Gb/s" \
		ipoibstat --expect links=8,rate=400G
	# A child is no further link.
	put "$SYSFS/h1/class/net/ib0/create_child" 0x8001
	defer put "$SYSFS/h1/class/net/ib0/delete_child" 0x8001
	ip link set ib0.8001 netns h1 up
	wait_for running ib0.8001 h1
	exits 1 "expected links=2, but the node has 1 such" ipoibstat --expect links=2
	second_rail 10.6.0.1/24
	ipoibstat --expect links=2,rate=100
	ip_on h1 "link set ib1 down"
	ipoibstat --expect rate=100
	exits 1 "ib1 is down" ipoibstat --expect links=2
	exits 1 "expected driver=ipoib_rs, but ib1 is down" ipoibstat --expect driver=ipoib_rs ib1
	expect_in "$(ipoibstat --prometheus --expect links=2)" 'ipoib_expectation_met{expectation="links=2"} 0'
	expect_in "$(ipoibstat --prometheus)" 'ipoib_link_port_active{device="ib1"} 1'
	exits 1 "ib0 runs ib_ipoib" on_stock --expect driver=ipoib_rs
}

# advice HOST NODES [OPTION...]
advice() { on "$1" "$HELPERS/ipoibstat" --advise "${@:2}"; }

# cure_of HOST NODES SUBJECT
cure_of() { advice "$1" "$2" --json | jq -r ".[] | select(.subject == \"$3\") | .cure"; }

# cures HOST NODES SUBJECT: the advice names it, changes nothing, and has a line that cures it.
cures()
{
	local cure setting settings

	cure=$(cure_of "$@")
	[[ $cure ]] || fail "no advice on $3"
	expect_eq "$(cure_of "$@")" "$cure" "the second advice"
	mapfile -t settings < <(grep -o 'net\.[^=]*' <<<"$cure")
	for setting in "${settings[@]}"; do
		defer on "$1" sysctl -qw "$setting=$(on "$1" sysctl -n "$setting")"
	done
	on "$1" sh -ec "$cure"
	expect_eq "$(cure_of "$@")" "" "the advice after its cure"
}

# Some settings belong to the first namespace, so this node's interface stays there.
advises_by_the_size_of_the_cluster()
{
	ip netns attach first 1
	defer ip netns del first
	host_plug first
	defer hca_del first
	wait_for port_has_link first
	ip link set "${LINKS[0]}" up
	wait_for file_is "/sys/class/net/${LINKS[0]}/operstate" up
	[[ $(advice first 16 --json | jq -r '.[].subject') != *@(neighbours|rails|backlog)* ]]
	expect_in "$(advice first 4000)" "needs 4000 entries, and past gc_thresh3, 1024, sends fail
    sysctl -w net.ipv4.neigh.default.gc_thresh1=8192"
	cures first 4000 neighbours
	cures first 4000 buffers
	cures first 8000 backlog
}

advises_on_rails()
{
	second_rail "${NET4}11/24"
	expect_in "$(advice h1 500)" "needs 1000 entries"
	cures h1 500 rails
}

# interrupts_go_to_cpu_0 DEVICE: until clean-up.
interrupts_go_to_cpu_0()
{
	local irq

	for irq in "$1"/msi_irqs/*; do
		[[ ! -d /proc/irq/${irq##*/} ]] || put_for_now "/proc/irq/${irq##*/}/smp_affinity_list" 0
	done
}

advises_on_interrupts()
{
	local device

	connectx_only
	device=/sys/class/infiniband/$(hca_device h1)/device
	interrupts_go_to_cpu_0 "$device"
	expect_in "$(advice h1 16)" "go to CPU 0"
	cures h1 16 interrupts

	# The guest has one NUMA node, so a shorter list covers that of the card's own CPUs.
	interrupts_go_to_cpu_0 "$device"
	echo 1 >"$WORK/near"
	mount --bind "$WORK/near" "$device/local_cpulist"
	defer umount "$device/local_cpulist"
	expect_in "$(advice h1 16)" "go to CPUs of another NUMA node"
	cures h1 16 interrupts
}

shows_a_node_with_ib_ipoib()
{
	local filter='.[0] | [.name, .state, .mode, .mtu, .pkey, .port, .rate, .mbps, .membership]'

	reaches h4 h1
	expect_eq "$(on_stock --json | jq -c "$filter")" "$(ipoibstat --json | jq -c "$filter")" "the link"
	exits 0 "h4 port 1, GUID $(port_guid h4), LID $(port_lid h4), rate" on_stock
	exits 0 "$(port_guid h1)" on_stock "${NET4}1"
	exits 0 "$(port_guid h1)" on_stock --lookup "${NET4}1"
	exits 0 'ipoib_link_driver{device="ib0",driver="ib_ipoib"} 1' on_stock --prometheus
	exits 0 "ib0 rx " on_stock --watch --count 1 --interval 0.2
	exits 0 "Summary: 3 checked, 3 ok" on_stock --check "${NET4}[1-2,4]"
}

says_why_a_node_with_ib_ipoib_has_no_carrier()
{
	spawn_on h4 "$HELPERS/ipoibstat" --watch --interval 0 >"$WORK/watched"
	wait_for grep -q "ib0 link up" "$WORK/watched"
	defer wait_for has_carrier h4
	defer cable_plug h4
	cable_pull h4
	wait_for grep -q "no carrier: the cable is out" "$WORK/watched"
	exits 1 "Check the cable" on_stock
	exits 1 "broken at link" on_stock --check "${NET4}1"
}

add_cases checks_500_nodes_side_by_side takes_its_own_name_wherever_that_leads \
	fails_unless_it_has_what_is_expected advises_by_the_size_of_the_cluster advises_on_rails \
	advises_on_interrupts shows_a_node_with_ib_ipoib says_why_a_node_with_ib_ipoib_has_no_carrier
run_cases "$@"
