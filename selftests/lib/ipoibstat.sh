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
