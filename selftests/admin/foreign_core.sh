#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The driver does not run on an ib_core that it was not built for, such as that of an OFED.

# shellcheck source=selftests/lib/lib.sh
. "${0%/*}/lib/lib.sh"

# unload MODULE: and first those that use it.
unload()
{
	local user

	for user in "/sys/module/$1"/holders/*; do
		[[ ! -e $user ]] || unload "${user##*/}"
	done
	rmmod "$1"
}

# The kernel's own ib_core, with no signature and no mark of the tree, passes for another's.
refuses_an_ib_core_from_outside_the_tree()
{
	ours_only
	softib_only
	[[ $(modinfo -F vermagic ib_core) != *modversions* ]] || skip "the loader compares symbol versions"
	xz -dcf "$(modinfo -n ib_core)" |
		LC_ALL=C sed 's/intree=Y/unused=Y/; s/~Module signature appended~/~Module signature withheld~/' \
			>"$WORK/ib_core.ko"
	modprobe ib_core
	unload ib_core
	insmod "$WORK/ib_core.ko"
	defer unload ib_core
	expect_error "Exec format error" modprobe ipoib_rs
	logged "ib_core is not the kernel's own"
}

add_cases refuses_an_ib_core_from_outside_the_tree
run_cases "$@"
