#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs the administrator's commands of lib/admin_commands.sh on ib_ipoib, then on the
# driver under test, and compares outputs and errnos. A case is one of its sections.

# shellcheck source=selftests/lib/links.sh
. "${0%/*}/lib/links.sh"
# shellcheck source=selftests/lib/admin_commands.sh
. "${0%/*}/lib/admin_commands.sh"

# Runs a command and leaves its status and output in "result". QPNs, interface
# numbers and the shell's line numbers, which differ from run to run, are masked.
attempt()
{
	local status=0 byte='[0-9a-f]{2}'

	"$@" >"$WORK/result" 2>&1 || status=$?
	read -rd '' result <"$WORK/result" || :
	while [[ $result =~ (:$byte){3}:fe:80: ]]; do
		result=${result//"${BASH_REMATCH[0]}"/:QPN:fe:80:}
	done
	while [[ $result =~ \"(if|link_)index\":[0-9]+|[^\ ]*:\ line\ [0-9]+:\  ]]; do
		result=${result//"${BASH_REMATCH[0]}"/}
	done
	result="status $status: $result"
}

# Adds the result to the transcript under a label that is the same for both drivers.
record() { echo "line ${BASH_LINENO[1]}: ${result//$'\n'/$'\n'line ${BASH_LINENO[1]}: }" >&3; }

# expecting PATTERN: otherwise the case fails, even if the drivers agree.
expecting()
{
	# shellcheck disable=SC2053
	[[ $result == $1 ]] || result="UNEXPECTED on $driver: $result"
}

# same COMMAND...: both drivers give the same status and output.
same()
{
	attempt "$@"
	record
}

# works COMMAND...: the same, and it succeeds.
works()
{
	attempt "$@"
	expecting 'status 0: *'
	record
}

# fails COMMAND...: the same, and it fails.
fails()
{
	attempt "$@"
	expecting 'status [1-9]*'
	record
}

# refused PROGRAM...: netlink gives the same errno, with or without a message.
refused()
{
	attempt "$HELPERS/netlink_errno" "$@"
	expecting 'status [1-9]*errno: *'
	[[ $result == UNEXPECTED* ]] || result=${result##*errno: }
	record
}

# explained PROGRAM...: as refused, and ours says why.
explained()
{
	attempt "$HELPERS/netlink_errno" "$@"
	expecting 'status [1-9]*errno: *'
	[[ $driver == ib_ipoib ]] || expecting '*Error: *'
	[[ $result == UNEXPECTED* ]] || result=${result##*errno: }
	record
}

# differs THEIRS OURS COMMAND...: a deliberate difference. Each result matches its pattern.
differs()
{
	attempt "${@:3}"
	if [[ $driver == ib_ipoib ]]; then expecting "$1"; else expecting "$2"; fi
	[[ $result == UNEXPECTED* ]] || result="differs as listed"
	record
}

# soon COMMAND...: as wait_for, but the list goes on after a failure.
soon() { "$@" >/dev/null 2>&1 || (wait_for "$@") >/dev/null 2>&1; }

# transcribe DRIVER DIRECTORY: the sections build on one another.
transcribe()
{
	local driver=$1 section result

	mkdir "$WORK/$2"
	cd /sys/class/net || return
	for section in "${SECTIONS[@]}"; do
		"$section" 3>"$WORK/$2/$section"
	done
}

setup()
{
	modprobe dummy numdummies=0
	subnet_up
	hca_add dual ports=2 node_guid=0x0002c90300000100
	hca_add peer srq=0 node_guid=0x0002c90300000200
	sm_start "$PARTITIONS" 'red=0x0001, ipoib: ALL=full;'
	HELPERS=$(realpath "$HELPERS")
	(transcribe ib_ipoib theirs)
	(transcribe "$DRIVER" ours)
}

agrees()
{
	local theirs ours

	read -rd '' theirs <"$WORK/theirs/$1" || :
	read -rd '' ours <"$WORK/ours/$1" || :
	[[ $1 != renaming ]] || needs_linux 6.2 "renaming a link that is up"
	[[ $1 != hca_namespace ]] || needs_linux 6.17 "an ib_ipoib that follows its HCA"
	# An older ib_ipoib makes txqueuelen twice its send queue.
	linux_from 7.2 || theirs=$(sed -E 's/(tx_queue_len=|"txqlen":)512/\11000/' <<<"$theirs")
	[[ $ours == "$theirs" ]] || fail "$(diff "$WORK"/{theirs,ours}/"$1" || :)"
	[[ $ours && $ours != *UNEXPECTED* ]] || fail "$ours"
}

for section in "${SECTIONS[@]}"; do
	add_case "$section" agrees "$section"
done
run_cases "$@"
