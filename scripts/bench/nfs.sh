# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# NFS between h1 and h2, for the benchmark.

EXPORT=/run/nfs-export
MOUNT=/run/nfs-mount

# h2 exports a file system in memory, and h1 mounts it.
nfs_up()
{
	modprobe -a nfsd nfsv4
	mount --mkdir -t tmpfs export $EXPORT
	defer umount $EXPORT
	head -c "$STREAM_BYTES" /dev/zero >$EXPORT/file
	on h2 mount -t nfsd nfsd /proc/fs/nfsd
	defer umount /proc/fs/nfsd
	on h2 exportfs -io rw,fsid=0,no_root_squash,no_subtree_check "${NET4}1:$EXPORT"
	defer on h2 exportfs -fua
	spawn_on h2 rpc.mountd --foreground -N 3 2>/dev/null
	on h2 rpc.nfsd -N 3 -U --grace-time 10 --host "${NET4}2" 4 2>/dev/null
	defer on h2 rpc.nfsd 0
	mkdir -p $MOUNT
	on h1 mount -t nfs4 "${NET4}2:/" $MOUNT
	defer umount $MOUNT
}

# nfs read|write: prints the Mb/s of one pass over the file, past the client's cache.
nfs()
{
	local ends=("if=$MOUNT/file" of=/dev/null iflag=direct) report

	[[ $1 == read ]] || ends=(if=/dev/zero "of=$MOUNT/file" oflag=direct conv=notrunc)
	report=$(dd "${ends[@]}" bs=1M count=$((STREAM_BYTES >> 20)) 2>&1)
	[[ $report =~ ([0-9]+)\ bytes.*copied,\ ([0-9.]+)\ s ]]
	expect_eq "${BASH_REMATCH[1]}" "$STREAM_BYTES" "bytes copied"
	awk "BEGIN { print $STREAM_BYTES * 8e-6 / ${BASH_REMATCH[2]} }"
}
