# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What each package holds. Each stage_* function copies that below a directory.

# shellcheck source=scripts/lib.sh
. "${BASH_SOURCE[0]%/*}/../scripts/lib.sh"

umask 022
cd "$checkout"
declare module release
version=$(<VERSION)
[[ $(<packaging/debian/changelog) == "ipoib-rs ($version) "* ]] ||
	die "packaging/debian/changelog does not start with version $version"

# fill TEMPLATE
fill() { sed "s/@VERSION@/$version/g; s/@RELEASE@/${release:-none}/g" "$1"; }

stage_dkms()
{
	local source=$1/usr/src/ipoib-rs-$version

	mkdir -p "$source"
	tar -c --mode=u+w,go=rX --exclude=rust/{connectx,ipoibstat,softib} --exclude={tests,target,'Cargo.*'} \
		Kbuild VERSION include rust -C packaging build-module | tar -x --no-same-owner -C "$source"
	fill packaging/dkms.conf >"$source/dkms.conf"
	install -Dm644 -t "$1/usr/share/doc/ipoib-rs-dkms" Documentation/*.md
}

stage_switch() { install -Dm644 packaging/switch.conf "$1/usr/lib/modprobe.d/ipoib-rs.conf"; }

# stage_completions DIRECTORY SHELL FILE
stage_completions() { "$1/usr/sbin/ipoibstat" --completions "$2" | install -Dm644 /dev/stdin "$1/usr/share/$3"; }

# From the distribution's crates, never a registry's.
stage_ipoibstat()
{
	CARGO_HOME=$checkout/build/cargo-release cargo build --release --offline --quiet \
		--manifest-path rust/ipoibstat/Cargo.toml --target-dir build/cargo-release \
		--config 'source.crates-io.replace-with="debian"' \
		--config 'source.debian.directory="/usr/share/cargo/registry"'
	install -Ds build/cargo-release/release/ipoibstat "$1/usr/sbin/ipoibstat"
	stage_completions "$1" bash bash-completion/completions/ipoibstat
	stage_completions "$1" zsh zsh/vendor-completions/_ipoibstat
	stage_completions "$1" fish fish/vendor_completions.d/ipoibstat.fish
	install -Dm644 -t "$1/usr/lib/systemd/system" packaging/monitoring/*.{service,timer}
	install -Dm644 -t "$1/usr/lib/systemd/system-preset" packaging/monitoring/*.preset
	install -Dm644 -t "$1/usr/share/doc/ipoibstat/examples" packaging/monitoring/*.yml
	mkdir -p "$1/usr/share/man/man8"
	gzip -9n <rust/ipoibstat/ipoibstat.8 >"$1/usr/share/man/man8/ipoibstat.8.gz"
}

# Stripping would destroy a signature.
stage_modules()
{
	local copy=$1/usr/lib/modules/$release/updates/${module##*/}

	install -Dm644 "$module" "$copy"
	[[ $copy != *.ko || $(modinfo -F sig_id "$copy") ]] || strip --strip-debug "$copy"
}
