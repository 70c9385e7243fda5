# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# A host's multicast memberships, in its stack and as the subnet administrator has them.

# subscribe HOST GROUP: until clean-up, or until the process $! ends. It returns when the stack has
# the group, which may be before the driver has joined it.
subscribe()
{
	spawn "$TRAFFIC" join "$1" "$2"
	wait_for _stack_has_group "$1" "$2"
}

_stack_has_group() { [[ $(on "$1" ip maddr show dev ib0) =~ \ "$2"([[:space:]]|$) ]]; }

# Prints "MGID JOIN-STATE" for each membership of the host, the MGID as 32 digits.
memberships()
{
	local gid

	gid=$(<"/sys/class/infiniband/$1/ports/1/gids/0")
	sa MCMR --gid "$gid" | awk -F '[.]+' '
		/MGID/ {
			n = split($2, words, ":")
			mgid = ""
			for (i = 1; i <= n; i++)
				for (copies = words[i] == "" ? 9 - n : 1; copies; copies--)
					mgid = mgid substr("0000", length(words[i]) + 1) words[i]
			while (length(mgid) < 32)
				mgid = mgid "0"
		}
		/JoinState/ { print mgid, $2 }'
}

# The groups of "ip maddr" and the broadcast group are exactly the full memberships.
sa_agrees_with_the_stack()
{
	local wanted joined

	wanted=$({
		echo "link $(link_get "$1" broadcast)"
		on "$1" ip maddr show dev ib0
	} | awk '$1 == "link" { gsub(":", "", $2); print substr($2, 9) | "sort -u" }') &&
		joined=$(memberships "$1" | awk '$2 ~ /[13579bdf]$/ { print $1 | "sort" }') &&
		echo "wanted: ${wanted//$'\n'/ }; joined: ${joined//$'\n'/ }" &&
		[[ $wanted == "$joined" ]]
}

member_of_nothing()
{
	local all

	all=$(memberships "$1") && [[ -z $all ]]
}
