# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Named cases, clean-up and KTAP output.
#
# A test defines functions, lists them with add_case or add_cases, and ends
# with run_cases. Its function "setup", if it has one, runs once before them.
# Each case runs in a subshell and fails at the first command that fails.
# Beware that bash ignores failures under "!", "if", "&&" and "||".

KSFT_FAIL=1
KSFT_SKIP=4

_names=()
_commands=()
_deferred=()

# add_case NAME COMMAND...
add_case()
{
	_names+=("$1")
	shift
	_commands+=("${_precondition:-:}; ${*@Q}")
}

# add_cases FUNCTION...: each function is a case of the same name.
add_cases()
{
	local name

	for name; do
		add_case "$name" "$name"
	done
}

# defer COMMAND...: runs when the case ends, or the test if called from setup; last in, first out.
# It runs in a trap, where a "return" with no number gives the status from before the trap.
defer() { _deferred+=("${*@Q}"); }

# say TEXT: a diagnostic line.
say() { echo "# ${*//$'\n'/$'\n'# }" >&"$_ktap"; }

# fail TEXT: ends the case.
fail()
{
	say "$@"
	exit $KSFT_FAIL
}

# skip REASON: ends the case, or skips every case if called from setup.
skip()
{
	echo "$*" >"$WORK/skip"
	exit $KSFT_SKIP
}

_report_error()
{
	local frame where=

	# A skip in a subshell has ended only that.
	[[ $1 != "$KSFT_SKIP" || ! -s $WORK/skip ]] || exit $KSFT_SKIP
	for ((frame = 1; frame < ${#FUNCNAME[@]}; frame++)); do
		[[ ${BASH_SOURCE[frame]} == */cases.sh ]] ||
			where+=" ${BASH_SOURCE[frame]##*/}:${BASH_LINENO[frame - 1]}"
	done
	say "failed with status $1 at$where: $2"
	exit $KSFT_FAIL
}

_fail_on_error()
{
	set -E
	trap '_report_error $? "$BASH_COMMAND"' ERR
}

_run_deferred()
{
	local _status=0 _command _cleaning=yes

	trap - ERR
	while ((${#_deferred[@]})); do
		_command=${_deferred[-1]}
		unset '_deferred[-1]'
		eval "$_command" && continue
		say "clean-up failed: $_command"
		_status=$KSFT_FAIL
	done
	return $_status
}

# scoped COMMAND...: what the command defers is done when it returns.
scoped()
{
	(
		_deferred=()
		trap '_run_deferred || exit $KSFT_FAIL' EXIT
		"$@"
	)
}

# Prints the last lines that the kernel has logged during this case.
_kernel_log() { dmesg -t | awk '/^selftest: / { n = 0; next } { line[n++] = "kernel: " $0 }
	END { for (i = n > 8 ? n - 8 : 0; i < n; i++) print line[i] }'; }

# Prints one result line. What the case and the kernel printed is shown only if it failed.
_report()
{
	local name=$1 status=$2 warnings

	_number=$((_number + 1))
	read -r warnings </sys/kernel/warn_count
	if ((warnings != _warnings)); then
		say "the kernel warned"
		_warnings=$warnings status=$KSFT_FAIL
	fi
	case $status in
	0) echo "ok $_number $name" ;;
	"$KSFT_SKIP") echo "ok $_number $name # SKIP $(<"$WORK/skip")" ;;
	*)
		_kernel_log >>"$WORK/output"
		[[ ! -s $WORK/output ]] || say "$(uniq "$WORK/output" | tail -n 30)"
		echo "not ok $_number $name"
		_failed=$KSFT_FAIL
		;;
	esac >&"$_ktap"
}

_run_case()
{
	local start=$SECONDS

	echo "selftest: $1" >/dev/kmsg
	: >"$WORK/skip"
	(
		_deferred=()
		trap '_run_deferred || exit $KSFT_FAIL' EXIT
		_fail_on_error
		eval "$2"
	) >"$WORK/output" 2>&1
	set -- "$1" $?
	# A skip in a condition or an argument ends only its subshell, and the case may go on to succeed.
	[[ $2 != 0 || ! -s $WORK/skip ]] || set -- "$1" $KSFT_SKIP
	((SECONDS - start < 10)) || say "$1 took $((SECONDS - start)) s"
	_report "$@"
}

# The last case of every test: its clean-up works, and setup's checks on that hold.
_finish()
{
	local status=$? i

	trap - ERR
	for ((i = _number; i < ${#_selected[@]}; i++)); do
		_report "${_names[_selected[i]]}" $((status == KSFT_SKIP ? KSFT_SKIP : KSFT_FAIL))
		: >"$WORK/output"
	done
	_run_deferred >"$WORK/output" 2>&1
	_report leaves_nothing_behind $?
	rm -r "$WORK"
	((_failed == 0 && status == KSFT_SKIP)) && exit $KSFT_SKIP
	exit "$_failed"
}

# run_cases [PATTERN...]: runs the cases whose names match a shell pattern, or all of them.
# Every pattern must match, so that a case which is renamed does not drop out of a run unnoticed.
run_cases()
{
	local _index _pattern _matched

	_selected=() _number=0 _failed=0
	for _pattern in "${@:-*}"; do
		_matched=
		for _index in "${!_names[@]}"; do
			# shellcheck disable=SC2053
			[[ ${_names[_index]} != $_pattern ]] || _selected[_index]=$_index _matched=yes
		done
		[[ ! $_matched ]] || continue
		printf '%s\n' "No case matches $_pattern. The cases are:" "${_names[@]}" >&2
		exit $KSFT_FAIL
	done
	_selected=("${_selected[@]}")

	echo "KTAP version 1"
	if ((EUID != 0)); then
		echo "1..0 # SKIP needs root"
		exit $KSFT_SKIP
	fi
	echo "1..$((${#_selected[@]} + 1))"
	WORK=$(mktemp -d)
	read -r _warnings </sys/kernel/warn_count
	exec >"$WORK/output" 2>&1
	trap _finish EXIT

	_fail_on_error
	! declare -F setup >/dev/null || setup
	trap - ERR
	for _index in "${_selected[@]}"; do
		_run_case "${_names[_index]}" "${_commands[_index]}"
	done
	exit 0
}

exec {_ktap}>&1
