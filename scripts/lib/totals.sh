# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154
#
# The part of scripts/lib/stages.sh that judges what the stages reported.

EXPECTED_SKIPS=$checkout/scripts/checks/expected-skips.txt

# is_expected STAGE TEST:CASE REASON
is_expected()
{
	local stage_pattern case_pattern reason_pattern

	while read -r stage_pattern case_pattern reason_pattern; do
		[[ $1 == @($stage_pattern) && $2 == @($case_pattern) && $3 == @($reason_pattern) ]] && return
	done < <(grep '^[^#]' "$EXPECTED_SKIPS")
	return 1
}

# The next four functions work on the variables of "count" and "totals".

# count_pass CASE: a test's clean-up passes even if every other case was skipped, so it proves nothing.
count_pass()
{
	passed=$((passed + 1))
	[[ $1 == leaves_nothing_behind ]] || tested=yes
}

# count_skip CASE REASON
count_skip()
{
	if is_expected "$name" "$test:$1" "$2"; then
		skipped=$((skipped + 1))
	else
		failures+=("$name: ${test:+$test: }$1: unexpected skip: $2")
	fi
}

# count_ktap LINE: one result, as in "# ok 3 CASE # SKIP REASON".
count_ktap()
{
	local case=${1#*ok * }

	reported=$((reported + 1))
	case $1 in
	'# not ok '*) failures+=("$name: $test: $case") ;;
	*' # SKIP'*) count_skip "${case%% # SKIP*}" "${case#* # SKIP }" ;;
	*) count_pass "$case" ;;
	esac
}

# Each test of the kselftest runner must have a plan and keep it. Other tests need not have one.
check_plan()
{
	[[ ! $planned || $planned == "$reported" ]] ||
		failures+=("$name: $test: reported $reported cases, but planned $planned")
	planned='' reported=0
}

# count NAME
#
# Counts the cases that the stage reported, in the form of cargo or unittest, or as KTAP nested
# under the kselftest runner. A failure that no case owns up to counts as one: a build error, a
# timeout, a kernel report, or a stage that tested nothing.
count()
{
	local name=$1 log=$RESULTS/$1.log known=${#failures[@]}
	local status line test='' planned='' reported=0 tested=''

	read -r status <"$RESULTS/$name.status"
	while read -r line; do
		case $line in
		'# selftests: '*)
			check_plan
			test=${line##* } test=${test%.sh}
			[[ $line != *.sh ]] || planned=nothing
			;;
		'# 1..0 # SKIP '*) planned=0 && count_skip all "${line#* SKIP }" ;;
		'# 1..'[1-9]*) planned=${line#*..} ;;
		'# ok '* | '# not ok '*) count_ktap "$line" ;;
		'#'*) ;;
		*' ... ok') count_pass "$line" ;;
		*' ... ignored'* | *' ... skipped'* | *' ... expected failure') count_skip "${line% ... *}" "${line##* ... }" ;;
		*' ... FAIL'* | *' ... ERROR') failures+=("$name: ${line% ... *}") ;;
		esac
	done <"$log"
	check_plan

	if ((status != 0 && (status >= 124 || ${#failures[@]} == known))); then
		failures+=("$name: exit status $status, see $log")
	elif [[ " ${plain_stages[*]} " == *" $name "* ]]; then
		((status != 0)) || passed=$((passed + 1))
	elif [[ ! $tested ]] && ((${#failures[@]} == known)); then
		failures+=("$name: tested nothing, see $log")
	fi
}

# Waits for every stage, prints the totals, and fails if anything did.
totals()
{
	local name passed=0 skipped=0 failures=()

	((${#stages[@]})) || die "no stage matches $wanted_stages"
	wait
	for name in "${stages[@]}"; do
		count "$name"
		[[ $(<"$RESULTS/$name.status") == 0 ]] ||
			"$checkout/scripts/checks/explain" "$RESULTS/$name" | sed "s/^/[$name] /"
	done
	((${#failures[@]} == 0)) || printf 'FAILED %s\n' "${failures[@]}"
	echo "$passed passed, ${#failures[@]} failed, $skipped skipped"
	((${#failures[@]} == 0))
}
