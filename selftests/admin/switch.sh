#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Behind the switch, scripts that look for ib_ipoib find it, and so do those that look for ipoib_rs.

# shellcheck source=selftests/lib/lib.sh
. "${0%/*}/lib/lib.sh"

# The default is that of the guest.
SWITCH=${SWITCH:-/srv/packaging/switch.conf}
RULES=/run/modprobe.d/ipoib-rs.conf
SITE=/run/modprobe.d/site.conf

setup()
{
	ours_only
	[[ -f $SWITCH ]] || skip "needs the switch's file in SWITCH"
	subnet_up
	mkdir -p "${RULES%/*}"
	cp "$SWITCH" "$RULES"
	defer rm -f "$RULES" /run/ipoib-rs.fallback
}

loaded_are() { expect_eq "$(lsmod | awk '$1 ~ /ipoib/ { print $1 }' | sort | xargs)" "$*" "the loaded modules"; }

# configure LINE: of modprobe.d, until clean-up.
configure()
{
	put "$SITE" "$1"
	defer rm -f "$SITE"
}

ask_for_ib_ipoib()
{
	defer driver_unload ipoib_rs ib_ipoib
	modprobe ib_ipoib "$@"
}

driver_name()
{
	wait_for port_has_link sm
	ethtool -i "${LINKS[0]}" | sed -n 's/^driver: //p'
}

# The kernel puts its own notices of a taint under the name of the first module that causes it.
logged_one_line()
{
	local notices=$(($(log_count 'ipoib_rs: loading out-of-tree') + $(log_count 'ipoib_rs: module verification')))

	expect_eq $(($(log_count ipoib_rs:) - notices)) 1 "the number of log lines"
}

has_both_names()
{
	configure 'options ib_ipoib send_queue_size=300'
	ask_for_ib_ipoib recv_queue_size=512
	loaded_are ib_ipoib ipoib_rs
	file_is /sys/module/ib_ipoib/initstate live
	file_is /sys/module/ib_ipoib/parameters/send_queue_size 512
	file_is /sys/module/ib_ipoib/parameters/recv_queue_size 512
	put /sys/module/ib_ipoib/parameters/debug_level 1
	file_is /sys/module/ipoib_rs/parameters/debug_level 1
	expect_eq "$(driver_name)" "ipoib_rs[ib_ipoib]" "the driver's name"
	logged_one_line
	logged "ipoib_rs: version $(</sys/module/ipoib_rs/version) loaded in place of ib_ipoib"
	modprobe ib_ipoib
	loaded_are ib_ipoib ipoib_rs
	expect_eq "$("$HELPERS/ipoibstat" --json | jq -r '.[0].driver' || :)" ipoib_rs "the driver in ipoibstat"
}

own_name_loads_the_driver_alone()
{
	defer driver_unload ipoib_rs
	modprobe ipoib_rs
	loaded_are ipoib_rs
	expect_eq "$(driver_name)" ipoib_rs "the driver's name"
	logged_one_line
	logged "ipoib_rs: version $(</sys/module/ipoib_rs/version) loaded"
	not logged "in place of"
	modprobe ib_ipoib
	loaded_are ib_ipoib ipoib_rs
}

# unloads COMMAND...: both names go at once, and the driver can be asked for again.
unloads()
{
	ask_for_ib_ipoib
	"$@"
	loaded_are
	not port_has_link sm
	modprobe ib_ipoib
	loaded_are ib_ipoib ipoib_rs
}

# udev asks once for each HCA.
several_requests_at_once()
{
	local jobs=() job

	defer driver_unload ipoib_rs ib_ipoib
	for job in 1 2 3 4; do
		modprobe ib_ipoib &
		jobs+=($!)
	done
	for job in "${jobs[@]}"; do
		wait "$job"
	done
	# This is what a late one does. It must end before the kernel makes files with that name.
	not modprobe ipoib_rs_stand_in
	logged "duplicate symbol ipoib_rs_stand_in_is_loaded"
	loaded_are ib_ipoib ipoib_rs
	not logged "falling back"
}

is_undone_without_its_file()
{
	ask_for_ib_ipoib
	defer cp "$SWITCH" "$RULES"
	rm "$RULES"
	modprobe -r ipoib_rs
	modprobe ib_ipoib
	loaded_are ib_ipoib
	expect_in "$(driver_name)" ib_ipoib
	expect_in "$("$HELPERS/ipoibstat" || :)" "driver ib_ipoib: the switch is not installed"
}

# The kernel asks with --quiet.
says_why_it_fell_back()
{
	configure 'options ipoib_rs ports=junk'
	ask_for_ib_ipoib --quiet
	loaded_are ib_ipoib
	logged "ipoib_rs: falling back to ib_ipoib: modprobe: ERROR: could not insert 'ipoib_rs': Invalid argument"
	expect_in "$(setpriv --reuid 65534 "$HELPERS/ipoibstat" || :)" "the switch fell back, since ipoib_rs refused a parameter"
	modprobe -r ib_ipoib
	loaded_are
	rm "$SITE"
	modprobe ib_ipoib
	not test -e /run/ipoib-rs.fallback
}

leaves_the_real_ib_ipoib_alone()
{
	defer driver_unload ipoib_rs ib_ipoib
	expect_error "ipoib_rs_stand_in" modprobe ipoib_rs_stand_in
	modprobe --ignore-install ib_ipoib
	modprobe ipoib_rs ports=all
	modprobe ipoib_rs_stand_in || :
	loaded_are ib_ipoib ipoib_rs
	rmmod ipoib_rs
	loaded_are ib_ipoib
}

add_cases has_both_names own_name_loads_the_driver_alone
for name in ib_ipoib ipoib_rs; do
	add_case "rmmod_$name" unloads rmmod $name
	add_case "modprobe_removes_$name" unloads modprobe -r $name
done
add_cases several_requests_at_once is_undone_without_its_file says_why_it_fell_back \
	leaves_the_real_ib_ipoib_alone
run_cases "$@"
