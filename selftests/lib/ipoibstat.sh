# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Running ipoibstat on h1. A test sources this file after the others.

# RUN_AS is a command that goes before it.
RUN_AS=()

ipoibstat() { on h1 "${RUN_AS[@]}" "$HELPERS/ipoibstat" "$@"; }

# drop_privilege: for the rest of the case, ipoibstat runs as a user who may not ping.
drop_privilege() { RUN_AS=(setpriv --reuid 65534 --regid 65534 --clear-groups --inh-caps=-all); }

# holds FILTER [NAME]: jq finds it true of the JSON for that name, by default ib0.
holds() { ipoibstat --json "${2:-ib0}" | jq -e ".[0] | $1"; }

# exits STATUS MESSAGE COMMAND...
exits()
{
	local output

	output=$("${@:3}" 2>&1 && echo "exit status 0" || echo "exit status $?")
	expect_in "$output" "exit status $1"
	expect_in "$output" "$2"
}

# name_host ADDRESS NAME: until clean-up, the resolver knows it.
name_host()
{
	touch /etc/hosts
	cp /etc/hosts "$WORK/hosts"
	defer cp "$WORK/hosts" /etc/hosts
	echo "$1 $2" >>/etc/hosts
}

# port_gid HOST
port_gid() { echo "$(<"/sys/class/infiniband/$(hca_device "$1")/ports/1/gids/0")"; }

# reports STATUS TEXT... -- ARGUMENT...: one check ends so, and its report has each text.
reports()
{
	local status=0 report texts=() wanted=$1

	while shift && [[ $1 != -- ]]; do texts+=("$1"); done
	report=$(ipoibstat --timeout 1 --check "${@:2}") || status=$?
	echo "$report"
	((status == wanted)) || return 1
	for wanted in "${texts[@]}"; do
		[[ $report == *"$wanted"* ]] || return 1
	done
}

# breaks_at STEP ADDRESS TEXT...
breaks_at() { wait_for reports 1 "$2: broken at $1" "${@:3}" -- "$2"; }

# passes PEER [TEXT...]
passes() { wait_for reports 0 ": ok"$'\n' "${@:2}" -- "$1"; }

# put_for_now_on HOST SETTING VALUE: a sysctl of the host, until clean-up.
put_for_now_on()
{
	defer on "$1" sysctl -qw "$2=$(on "$1" sysctl -n "$2")"
	on "$1" sysctl -qw "$2=$3"
}

# second_rail ADDRESS: until clean-up, h1 has a second HCA, whose interface is ib1.
second_rail()
{
	defer link_flap h1 h2
	host_plug rail
	defer hca_del rail
	wait_for port_has_link rail
	ip link set "${LINKS[0]}" netns h1 name ib1
	on h1 ip -batch - <<<"address add $1 dev ib1"$'\nlink set ib1 up'
	wait_for file_is "$SYSFS/h1/class/net/ib1/operstate" up
}
