# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2153,SC2154
#
# The part of scripts/setup that fetches and builds the guest's kernels.

# The release of each series in backports, or the suite whose own kernel it is.
declare -A PINS=([6.1]=bookworm [6.12]=trixie [6.18]=6.18.15 [6.19]=6.19.14 [7.0]=7.0.13 [7.1]=7.1.13 [7.2]=7.2.12 [7.3]=7.3.4)
PINNED=${PINS[$LINUX]:?is not a supported series}
QUICK_STACKTRACE=$checkout/scripts/cache/kernel-config/stacktrace.c
# Only faults that no driver can avoid are patched, so that the tests meet the others.
DEBUG_PATCHES=("$checkout/Documentation/upstream/leave-retry.patch")
download=$cache/download-$LINUX

# Debian's names for the architecture and the kernel, and the kernel's own for its image.
case $SERIES in
arm64-16k) DEBIAN_ARCH=arm64 DEBIAN_FLAVOUR=arm64-16k IMAGE=Image ;;
arm64-*) DEBIAN_ARCH=arm64 DEBIAN_FLAVOUR=arm64 IMAGE=Image ;;
*) DEBIAN_ARCH=amd64 DEBIAN_FLAVOUR=amd64 IMAGE=bzImage ;;
esac

# Whether the pin names one release, rather than a suite.
is_pinned() { [[ $PINNED == [0-9]* ]]; }

# The archive has dropped the binary packages of the other releases.
has_packages() { [[ $LINUX =~ ^(6\.1|6\.12|7\.2|7\.3)$ ]]; }

# Whether the stock kernel is Debian's, which has none with 64 KiB pages.
is_packaged() { has_packages && [[ $SERIES != arm64-64k ]]; }

# Prints "VERSION PACKAGE=VERSION..." for each kernel of the series that the
# archive has whole, oldest first. Its source can be ahead of its binaries.
complete_kernels()
{
	local binary release version set

	for binary in $(apt-cache -c apt.conf pkgnames "linux-binary-$LINUX." | sort -V); do
		[[ $binary =~ ^linux-binary-(([0-9.]+)\+deb[0-9]+-$DEBIAN_FLAVOUR)$ ]] || continue
		release=${BASH_REMATCH[1]}
		version=$(apt-cache -c apt.conf show --no-all-versions "$binary" |
			sed -n 's/^Version: //p')
		set=(linux-{binary,modules,headers}-"$release=$version" "linux-source-$LINUX=$version")
		if apt-get -c apt.conf download --print-uris "${set[@]}" &>/dev/null; then
			echo "${BASH_REMATCH[2]} ${set[*]}"
		fi
	done
}

# Prints the line of complete_kernels for the pinned release, or else for the newest.
choose_kernel()
{
	local kernels

	kernels=$(complete_kernels)
	[[ $kernels ]] ||
		die "Linux $PINNED has left $SUITE-backports, which has no other $LINUX with image, headers and source"
	grep -m1 "^$PINNED " <<<"$kernels" || tail -n 1 <<<"$kernels"
}

# report_substitute WHAT RELEASE: says so if the release is not the pinned one.
report_substitute()
{
	! is_pinned || [[ $2 == "$PINNED" ]] || note "Using the $1 of Linux $2, because $PINNED had left the archive"
}

# release_of DIRECTORY: prints the release of a kernel's source.
release_of() { awk '/^(VERSION|PATCHLEVEL|SUBLEVEL) = / { print $3 }' "$1/Makefile" | paste -sd.; }

# untar FILE: unpacks a kernel's source in src.
untar()
{
	mkdir src
	tar -x --no-same-owner --strip-components=1 -C src -f "$1" \
		--checkpoint=5000 --checkpoint-action=echo='%T'
	rm "$1"
}

unpack_packages()
{
	local deb

	mkdir -p pkg/usr/lib
	ln -s usr/lib pkg/lib
	for deb in *.deb; do
		echo "Unpacking $deb"
		dpkg-deb --fsys-tarfile "$deb" | tar -x --no-same-owner --keep-directory-symlink -C pkg
	done
	[[ ! -e pkg/usr/src/linux-source-$LINUX.tar.xz ]] || untar "pkg/usr/src/linux-source-$LINUX.tar.xz"
}

# start_download [sources]
start_download()
{
	local suite=$SUITE-backports

	is_pinned || suite=$PINNED
	note "Fetching Debian's Linux $LINUX (about a minute, up to 300 MB)"
	rm -rf "$download"
	mkdir "$download"
	cd "$download" || exit
	configure_apt $DEBIAN_ARCH "$suite" "$@"
	logged "apt-$LINUX" apt-get -c apt.conf --error-on=any update
}

# keep_download VERSION DIRECTORY...
keep_download()
{
	rm -rf "$cache/linux-$1"
	mkdir "$cache/linux-$1"
	mv "${@:2}" "$cache/linux-$1"
	ln -sfn "linux-$1" "$cache/$linux_link"
	rm -rf "$download"
}

fetch_packages()
{
	local line choice

	start_download
	line=$(choose_kernel)
	read -ra choice <<<"$line"
	logged download apt-get -c apt.conf download "${choice[@]:1}"
	logged unpack unpack_packages
	if is_packaged; then
		keep_download "${choice[0]}" pkg src
	else
		keep_download "${choice[0]}" src
	fi
}

# Only the image and the headers, as a node has them.
fetch_binaries()
{
	local release=$DEBIAN_FLAVOUR names

	start_download
	! is_pinned || release=$(choose_kernel | sed 's/.*linux-headers-\([^=]*\)=.*/\1/')
	mapfile -t names < <(apt-cache -c apt.conf depends --recurse --important linux-{image,headers}-"$release" |
		grep -E '^linux-(image|binary|modules|headers|kbuild)-[0-9]' | grep -v unsigned)
	[[ ${names[*]} == *linux-headers-"$LINUX".* ]] || die "the archive no longer has Linux $LINUX ($PINNED)"
	logged "download-$LINUX" apt-get -c apt.conf download "${names[@]}"
	logged "unpack-$LINUX" unpack_packages
	release=$(ls pkg/usr/lib/modules)
	sed -i "s,/usr/src/,/mnt/linux-$release/pkg&," "pkg/usr/src/linux-headers-$release/Makefile"
	# Debian 12 names a compiler that the build root lacks.
	sed -i 's/gcc-12$/gcc/' "pkg/usr/src/linux-headers-$release/.kernelvariables"
	ln -s "pkg/usr/src/linux-headers-$release" stock
	note "Fetched Linux $release"
	keep_download "$release" pkg stock
}

# The debug kernel of a series that was fetched without its source.
add_source()
{
	local versions version

	start_download
	versions=$(apt-cache -c apt.conf madison "linux-source-$LINUX" | awk '{ print $3 }' | sort -V)
	[[ $versions ]] || die "the archive no longer has the source of Linux $LINUX ($PINNED)"
	version=$(grep -m1 "^$PINNED-" <<<"$versions" || tail -n 1 <<<"$versions")
	note "Taking the source of Linux $version"
	logged "download-$LINUX" apt-get -c apt.conf download "linux-source-$LINUX=$version"
	logged "unpack-$LINUX" unpack_packages
	rm -rf "$cache/$linux/src"
	mv src "$cache/$linux"
	rm -rf "$download"
}

# This takes upstream's source, without Debian's patches.
fetch_source()
{
	local source=(apt-get -c apt.conf source --download-only --only-source "linux=$PINNED-1~bpo13+1")

	start_download sources
	"${source[@]}" --print-uris &>/dev/null ||
		die "the source of Linux $PINNED has left $SUITE-backports; change PINS in scripts/cache/kernels.sh"
	logged download "${source[@]}"
	logged unpack untar "linux_$PINNED.orig.tar.xz"
	keep_download "$PINNED" src
}

# kbuild ARGUMENT...: the kernel's make, for the chosen kernel's output directory.
kbuild()
{
	local compiler=()

	# KASAN with Rust needs Clang.
	[[ $flavour == stock ]] || compiler=(LLVM=1)
	in_root make -j"$(nproc)" -C "/mnt/$linux/src" O="/mnt/$linux/$flavour" "${compiler[@]}" "$@"
}

# Debian's headers lack the Rust metadata, so it is made from the same source and configuration.
prepare_packaged()
{
	local headers=("$cache/$linux"/pkg/usr/src/linux-headers-*)

	note "Preparing the stock kernel for Rust modules (about 2 minutes)"
	mkdir -p "$cache/$linux/stock"
	cp "${headers[0]}/.config" "$cache/$linux/stock"
	logged stock-config kbuild olddefconfig
	logged stock kbuild KERNELRELEASE="${headers[0]##*/linux-headers-}" modules_prepare
	cp "${headers[0]}/Module.symvers" "$cache/$linux/stock"
}

# Prints the options of a kernel that is built here.
wanted_options()
{
	local files=(guest "$arch") pages=${SERIES#arm64-} not_wanted=^$

	[[ $LINUX == 7.3 ]] || not_wanted=^CONFIG_RUST
	[[ $flavour == stock ]] || files+=(debug)
	env -C "$checkout/scripts/cache/kernel-config" grep -h ^CONFIG_ "${files[@]}" | grep -Ev "$not_wanted"
	[[ $arch == x86 ]] || echo "CONFIG_ARM64_${pages^^}_PAGES=y"
}

# Configures a kernel with the options on standard input, and as few others as it can have.
configure()
{
	local out=$cache/$linux/$flavour lost

	mkdir -p "$out"
	cat >"$out/wanted.config"
	kbuild -s KCONFIG_ALLCONFIG="/mnt/$linux/$flavour/wanted.config" allnoconfig
	if lost=$(grep -vxFf "$out/.config" "$out/wanted.config"); then
		die "Kconfig dropped these options:"$'\n'"$lost"
	fi
}

# The files in which the debug kernel differs from Debian's source go in its output directory, where
# Kbuild looks first.
override_sources()
{
	local out=$cache/$linux/$flavour

	install -Dm644 -t "$out/kernel" "$QUICK_STACKTRACE"
	debug_diffs | sed -n 's|^+++ b/||p' | sort -u | env -C "$cache/$linux/src" xargs cp --parents -t "$out"
	debug_diffs | in_root patch --force --no-backup-if-mismatch -s -p1 -F0 -d "/mnt/$linux/$flavour"
}

# Prints the debug kernel's patches without their messages, which can so change without a rebuild.
debug_diffs() { sed -s '0,/^diff --git /d' "${DEBUG_PATCHES[@]}"; }

prepare_own()
{
	note "Configuring the $flavour kernel and preparing it for Rust modules (about 2 minutes)"
	configure < <(wanted_options)
	[[ $flavour == stock ]] || override_sources
	logged "$flavour-prepare" kbuild modules_prepare
}

# The mlx5 modules take minutes more, and few guests load them.
build_own()
{
	note "Building the $flavour kernel (10 to 20 minutes on two cores)"
	logged "$flavour" kbuild CONFIG_MLX5_CORE= CONFIG_MLX5_INFINIBAND= $IMAGE modules
}

build_mlx5()
{
	note "Building the $flavour kernel's mlx5 modules (about 5 minutes on two cores)"
	logged "$flavour-mlx5" kbuild modules
}

# set_up_kernel stock|debug|headers softib|connectx
set_up_kernel()
{
	local flavour=${1/headers/stock} fetch=fetch_source linux release inputs

	! has_packages || fetch=fetch_binaries
	[[ $LINUX != 7.3 ]] || fetch=fetch_packages
	step "$cache/$linux_link.stamp" "$PINNED" $fetch
	linux=$(linux_dir)
	release=${linux#linux-}
	report_substitute packages "${release%%+*}"
	if [[ $fetch == fetch_binaries ]]; then
		[[ $flavour == debug ]] || return 0
		step "$cache/$linux/src.stamp" "$PINNED" add_source
		report_substitute source "$(release_of "$cache/$linux/src")"
	elif [[ $fetch == fetch_source && $1 != headers ]]; then
		die "Debian no longer has the binaries of Linux $LINUX, so only scripts/compile-check works there"
	fi

	# Rust metadata is only good for the compiler that wrote it.
	inputs=$(versions_of bindgen clang gcc rustc)
	if is_packaged && [[ $flavour == stock ]]; then
		step "$cache/$linux/stock.stamp" "$inputs" prepare_packaged
		return
	fi
	inputs+=$'\n'$(wanted_options)
	[[ $flavour == stock ]] || inputs+=$'\n'$(cat "$QUICK_STACKTRACE" && debug_diffs)
	step "$cache/$linux/$flavour-headers.stamp" "$inputs" prepare_own
	[[ $1 == headers ]] || step "$cache/$linux/$flavour.stamp" "$inputs" build_own
	[[ $2 != connectx ]] || step "$cache/$linux/$flavour-mlx5.stamp" "$inputs" build_mlx5
}
