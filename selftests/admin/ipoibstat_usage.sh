#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# ipoibstat takes the names that people have in hand, completes its options and tells its version.

# shellcheck source=selftests/lib/links.sh
. "${0%/*}/lib/links.sh"
# shellcheck source=selftests/lib/ipoibstat.sh
. "$LIB/ipoibstat.sh"

setup()
{
	ours_only
	hosts_up h1 h2 h3
	child_add child 0xffff 1 h1
	wait_for running child h1
}

# selects INTERFACES NAME...
selects() { expect_eq "$(ipoibstat --json "${@:2}" | jq -r 'map(.name) | sort | join(" ")')" "$1" "${*:2}"; }

# selects_peers GUIDS NAME...
selects_peers()
{
	expect_eq "$(ipoibstat --json "${@:2}" | jq -r '[.[].peers[].guid] | unique | join(" ")')" "$1" "${*:2}"
}

takes_interfaces_and_hcas()
{
	local hca

	hca=$(hca_device h1)
	selects child child
	selects "child ib0" child ib0
	selects "child ib0" ib0,child
	selects "child ib0" "$hca"
	selects "child ib0" "${hca^^}:1"
	selects "child ib0" "$hca/1"
	exits 3 "matches \"$hca:2\"" ipoibstat "$hca:2"
	exits 3 'matches "junk"' ipoibstat ib0 junk
}

takes_a_pkey()
{
	child_add red 0x8001 2 h1
	expect_eq "$(ipoibstat --json 0x8001 | jq -r 'map(.name) | join(" ")' || :)" red "the interfaces of 0x8001"
	selects "child ib0" 0X7FFF
	exits 3 'matches "0x8002"' ipoibstat 0x8002
}

takes_a_bond()
{
	child_add first 0xffff 2 h1
	child_add second 0xffff 3 h1
	bond_add h1 4 first second
	selects "first second" bond0
}

suggests_the_option_that_was_meant()
{
	exits 2 "a similar argument exists: '--check'" ipoibstat --chek node2
	exits 3 "did you mean --check?" ipoibstat check "${NET4}2"
	exits 3 "did you mean --json?" ipoibstat --check json
}

takes_this_hosts_addresses()
{
	selects ib0 "${NET4}1"
	selects child 2001:DB8:1::1
	selects "child ib0" "$(port_lid h1)"
	selects "child ib0" "$(port_gid h1)"
}

takes_a_peers_addresses()
{
	local guid name

	guid=$(port_guid h2)
	name_host "${NET4}2" node2
	reaches h1 h2
	reaches h1 h3
	for name in "${NET4}2" "${NET6}2" node2 "$(port_lid h2)" "$(printf %#x "$(port_lid h2)")" \
		"${guid^^}" "$(port_gid h2)" "$(link_get h2 address)"; do
		selects_peers "$guid" "$name"
	done
	selects_peers "$(printf '%s\n' "$guid" "$(port_guid h3)" | sort | xargs)" node2 "${NET4}3"
	expect_in "$(ipoibstat node2)" "peer statistics:"
}

has_neighbour() { [[ $(on h1 ip neigh show "$1") == *lladdr* ]]; }

# Nothing else here sends to that address.
looks_for_an_unknown_peer()
{
	ip_on h2 "address add ${NET4}22/24 dev ib0"
	exits 3 "no such neighbour" ipoibstat --lookup "${NET4}22"
	not has_neighbour "${NET4}22"
	wait_for holds ".peers[0].guid == \"$(port_guid h2)\"" "${NET4}22"
	exits 3 "--check says why" ipoibstat "${NET4}77"
}

runs_no_other_program()
{
	reaches h1 h2
	expect_in "$(on h1 env -i PATH= "$HELPERS/ipoibstat")" "${NET4}2"
}

refuses_bad_usage()
{
	exits 2 "cannot be used with" ipoibstat --watch --prometheus
	exits 2 "not a number of seconds" ipoibstat --watch --interval nan
	exits 2 "--check" ipoibstat --timeout 1
	exits 2 '"9-1" is neither a number nor a rising range' ipoibstat --check 'node[9-1]'
	exits 2 '"speed" is none of links=, rate=' ipoibstat --expect speed=400
	exits 2 'rate= takes Gb/s, such as 400, not "fast"' ipoibstat --expect rate=fast
}

completes_its_options()
{
	local shell COMP_WORDS=(ipoibstat --pro) COMP_CWORD=1 COMPREPLY

	for shell in zsh fish; do
		expect_in "$(ipoibstat --completions "$shell")" prometheus
	done
	eval "$(ipoibstat --completions bash)"
	_ipoibstat ipoibstat --pro ipoibstat
	expect_eq "${COMPREPLY[*]}" --prometheus
}

one_version_everywhere()
{
	local version

	version=$(</sys/module/ipoib_rs/version)
	[[ $version =~ ^[0-9]+\.[0-9]+\.[0-9]+$ ]]
	expect_eq "$(ipoibstat --version)" "ipoibstat $version"
	expect_in "$(on h1 ethtool -i ib0)" $'\nversion: '"$version"$'\n'
}

add_cases takes_interfaces_and_hcas takes_this_hosts_addresses takes_a_peers_addresses \
	looks_for_an_unknown_peer runs_no_other_program refuses_bad_usage completes_its_options \
	one_version_everywhere takes_a_pkey takes_a_bond suggests_the_option_that_was_meant
run_cases "$@"
