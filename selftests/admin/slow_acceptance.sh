#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# ipoib-acceptance between h1 and h2. Its ssh runs over the link under test.

# shellcheck source=selftests/lib/links.sh
. "${0%/*}/lib/links.sh"

PARTITIONS+=' red=0x0001, ipoib: ALL=full; bare=0x0002: ALL=full;'
PATIENCE=$((PATIENCE * 2))
BULK=1
# The default is that of the guest.
ACCEPTANCE=${ACCEPTANCE:-/srv/acceptance/ipoib-acceptance}
PEER=root@${NET4}2

setup()
{
	# dropbear takes no key from below a directory that everyone can write to, as /tmp is.
	KEYS=$(mktemp -dp /run)
	defer rm -r "$KEYS"
	mkdir "$WORK/bin"
	ssh-keygen -q -t ed25519 -N '' -f "$KEYS/id"
	cp "$KEYS"/{id.pub,authorized_keys}
	dropbearkey -t ed25519 -f "$KEYS/host"
	printf '%s\n' "IdentityFile $KEYS/id" "UserKnownHostsFile $KEYS/known" \
		'StrictHostKeyChecking accept-new' 'BatchMode yes' 'LogLevel ERROR' >"$KEYS/config"
	printf '#!/bin/sh\nexec %s -F %s "$@"\n' "$(command -v ssh)" "$KEYS/config" |
		install /dev/stdin "$WORK/bin/ssh"
	TEST=(ip netns exec h1 env "PATH=$WORK/bin:$PATH" "$ACCEPTANCE" --seconds 1 --size 2)
}

# nodes_up HOST...: as hosts_up, and h2 lets root in.
nodes_up()
{
	hosts_up "$@"
	reaches h1 h2
	spawn ip netns exec h2 dropbear -FEs -r "$KEYS/host" -D "$KEYS" -P "$KEYS/pid" \
		-p "${NET4}2:22"
	wait_for on h1 "$WORK/bin/ssh" "$PEER" true
	REPORT=$WORK/report.md
	defer rm -f "$REPORT"
	FOUND=$(settings)
}

settings()
{
	local host

	for host in h1 h2; do
		link_get "$host" mode
		link_get "$host" mtu
		# ib_ipoib has no private flags.
		on "$host" ethtool --show-priv-flags ib0 2>&1 || :
		ls "$SYSFS/$host/class/net"
		on "$host" ss -Hltun
	done
}

is_restored() { [[ $(settings) == "$FOUND" ]]; }

# accept STATUS [ARGUMENT...]: runs the test, which exits so and restores both nodes.
accept()
{
	local status=0

	rm -f "$REPORT"
	"${TEST[@]}" --output "$REPORT" "${@:2}" | tee "$WORK/printed" || status=$?
	expect_eq "$status" "$1" "the exit status"
	expect_eq "$(settings)" "$FOUND" "the nodes' settings"
}

# reported CHECK OUTCOME
reported() { grep -E "^\| $1 +\| $2 " "$REPORT"; }

# datagram_gains RANGE: prints how many rows of datagram mode have a gain, in that range for sed.
datagram_gains() { sed -n "$1p" "$REPORT" | grep -cE '^\| datagram.*( [0-9.e+]+ +\|){3}$'; }

run_of_ib_ipoib()
{
	nodes_up h{1,2}=ib_ipoib,enhanced=1
	accept 0 --yes ib0 "$PEER"
	# In enhanced mode on mlx5, ib_ipoib has no connections.
	if [[ $HCA == connectx ]]; then reported 'connected mode' skipped; fi
	reported 'datagram, MTU 2044: bulk connections are used' skipped
	reported 'a partition' passed
	cp "$REPORT" "$WORK/saved.md"
}

both_drivers_pass_and_are_compared()
{
	local setting check

	scoped run_of_ib_ipoib
	# softib's enhanced mode is like hfi1's, which gives a bulk connection no large packet.
	nodes_up h{1,2},connectx:enhanced=1
	on h2 ethtool --set-priv-flags ib0 bulk-connections off
	FOUND=$(settings)
	accept 0 --yes --compare "$WORK/saved.md" ib0 "$PEER"
	for setting in 'datagram, MTU 2044' 'connected, MTU 65520'; do
		for check in IPv{4,6}\ {ping,multicast,'data is intact'} broadcast latency; do
			reported "$setting: $check" passed
		done
		reported "$setting: bulk connections are used" passed
		for check in IPv{4,6}' data is intact' 'bulk connections are not used'; do
			reported "$setting, bulk off: $check" passed
		done
	done
	reported 'datagram, MTU 4092: ping' skipped
	reported 'a partition' passed
	grep '^The saved run is of ib_ipoib on .* to ib_ipoib on ' "$REPORT"
	expect_eq "$(datagram_gains '/^The saved run/,/^Below/')" 13 "figures beside saved ones"
	expect_eq "$(datagram_gains '/^Below/,/^##/')" 6 "figures with and without bulk connections"
	grep '^driver: ipoib_rs' "$REPORT"
	expect_in "$(tail -n 1 "$WORK/printed")" ' passed, 0 failed, 1 skipped'
}

# The HCA's count of RC packets would not tell, because bulk connections open in either mode.
stayed_in_datagram_mode() { expect_eq "$(counter h1 tx_connected)" 0 "packets in connected mode"; }

# As the kernel's tests are run, and with no terminal to ask on.
changes_no_mode_unasked()
{
	nodes_up h1 h2
	on h2 sysctl -q net.ipv6.conf.ib0.disable_ipv6=1
	NETIF=ib0 REMOTE_TYPE=netns REMOTE_ARGS=h2 REMOTE_V4=${NET4}2 accept 0 </dev/null
	reported 'other modes and MTUs' skipped
	reported 'datagram, MTU 2044: IPv4 data is intact' passed
	reported 'datagram, MTU 2044: IPv6 multicast' skipped
	reported 'datagram, MTU 2044: bulk connections are used' passed
	reported 'datagram, MTU 2044, bulk off: TCP' skipped
	stayed_in_datagram_mode
}

a_no_is_obeyed_and_a_fault_is_reported()
{
	local status=0

	nodes_up h1 h2
	script -qec "${TEST[*]} --output $REPORT --pkey 2 ib0 $PEER" /dev/null <<<n >"$WORK/printed" ||
		status=$?
	expect_eq "$status" 1 "the exit status"
	expect_in "$(<"$WORK/printed")" 'Allow it? [y/N]'
	reported 'other modes and MTUs' skipped
	reported 'a partition' 'failed .*0x8002.*no carrier;'
	stayed_in_datagram_mode
	is_restored
}

bulk_is_on() { [[ $(on "$1" ethtool --show-priv-flags ib0) =~ bulk-connections\ *:\ on ]]; }

# stopped_by SIGNAL: in the middle of the test, when both nodes have been changed.
stopped_by()
{
	local test status=0

	nodes_up h1 h2
	set_mode connected h1 h2
	link_put h1 mtu 30000
	link_put h2 mtu 30000
	on h2 ethtool --set-priv-flags ib0 bulk-connections off
	FOUND=$(settings)
	spawn setsid "${TEST[@]}" --output "$REPORT" --yes ib0 "$PEER"
	test=$!
	wait_for link_is h2 mode datagram
	wait_for bulk_is_on h2
	if [[ $1 == INT ]]; then
		# Ctrl-C reaches the whole process group.
		kill -INT -- -"$test"
		wait "$test" || status=$?
		expect_eq "$status" 130 "the exit status"
		is_restored
		reported 'the test ran to its end' failed
		reported 'the nodes are restored' passed
	else
		kill -"$1" "$test"
		wait_for is_restored
	fi
}

bond_settings()
{
	grep -H '' "$SYSFS"/h[12]/class/net/{ib?/{mode,mtu},bond0/mtu}
	on h1 ethtool --show-priv-flags ib1
}

# h1 has a bond of two HCAs in connected mode, and h2 one of a single HCA.
runs_on_a_bond()
{
	local before

	nodes_up h1 h2
	hca_add spare enhanced=0
	defer hca_del spare
	wait_for port_has_link spare
	ip link set "${LINKS[0]}" netns h1 name ib1
	ip_on h1 "address flush dev ib0"
	bond_add h1 1 ib1 ib0
	ip_on h2 "address flush dev ib0"
	net_add h2 bond0 1 "type bond mode active-backup miimon 100" "link set ib0 down" "link set ib0 master bond0"
	set_mode connected h1
	ip_on h1 "link set ib1 type ipoib mode connected" "link set bond0 mtu 30000"
	reaches_on 1 h1 h2
	before=$(bond_settings) FOUND=$(settings)
	REMOTE_TYPE=netns accept 0 --yes bond0 h2
	expect_eq "$(bond_settings)" "$before" "the bonds' settings"
	reported 'datagram, MTU 2044: IPv6 multicast' passed
	reported 'datagram, MTU 4092: ping' skipped
	reported 'connected, MTU 65520: bulk connections are used' passed
	reported 'connected, MTU 65520, bulk off: IPv4 data is intact' passed
	reported 'a partition' passed
	grep '^Currently Active Slave: ib1' "$REPORT"
}

# refused TEXT ARGUMENT...: the test does not start, and leaves no report.
refused()
{
	accept 2 "${@:2}" 2>"$WORK/error"
	expect_in "$(<"$WORK/error")" "$1"
	not test -e "$REPORT"
}

mistakes_are_refused()
{
	nodes_up h1 h2
	refused 'give an interface and a peer' ib0
	refused 'lo is not an IPoIB interface; this node has: ib0' lo "$PEER"
	refused 'invalid pkey' --pkey 0x8000 ib0 "$PEER"
	refused 'is not a report' --compare "$0" ib0 "$PEER"
	refused "cannot run python3 on nobody@${NET4}2" ib0 "nobody@${NET4}2"
	REMOTE_V4=${NET4}9 refused 'shares an IPv4 subnet' ib0 "$PEER"
	refused 'File exists' --output "$KEYS/config" ib0 "$PEER"
}

add_cases both_drivers_pass_and_are_compared changes_no_mode_unasked \
	a_no_is_obeyed_and_a_fault_is_reported mistakes_are_refused runs_on_a_bond
add_case ctrl_c_restores_the_nodes stopped_by INT
add_case kill_restores_the_nodes stopped_by KILL
run_cases "$@"
