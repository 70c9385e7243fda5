# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Runs the stages of scripts/test side by side.

# shellcheck source=scripts/lib/totals.sh
. "${BASH_SOURCE[0]%/*}/totals.sh"

RESULTS=build/results
stages=() plain_stages=()
# The patterns of the stages to run, between bars.
wanted_stages='*'

# Background jobs ignore Ctrl-C.
trap 'kill 0' INT

# Guests often wait for timers, so three stages share two processors. With less than half of one, a
# debug kernel spends most of its time on its own ticks.
SLOTS=$((3 * $(nproc) / 2))

# stage NAME COMMAND...: starts it as soon as a slot is free. It must report cases.
stage()
{
	[[ $1 == @($wanted_stages) ]] || return 0
	[[ " ${stages[*]} " != *" $1 "* ]] || die "two stages named $1 would share one log"
	while (($(jobs -rp | wc -l) >= SLOTS)); do
		wait -n || :
	done
	stages+=("$1")
	run_stage "$@" </dev/null &
}

# plain_stage NAME COMMAND...: a stage that has only an exit status, and counts as one case.
plain_stage()
{
	plain_stages+=("$1")
	stage "$@"
}

run_stage()
{
	local status=0 start=$SECONDS

	note "$1"
	"${@:2}" 2>&1 | tee "$RESULTS/$1.log" | sed -u "s/^/[$1] /" || status=$?
	echo $status >"$RESULTS/$1.status"
	note "$1 took $((SECONDS - start)) s"
}
