# SPDX-License-Identifier: GPL-2.0

# ipoibstat is built without debugging information.
%global debug_package %{nil}

Name:           ipoib-rs
Version:        0.2.0
Release:        1%{?dist}
Summary:        IP-over-InfiniBand driver in Rust
License:        GPL-2.0-only
Source0:        %{name}-%{version}.tar.gz
Source1:        %{name}-crates-%{version}.tar.gz
BuildRequires:  cargo >= 1.85
BuildRequires:  gcc

%description
A Linux IP-over-InfiniBand driver that takes the place of ib_ipoib.

%package dkms
Summary:        IP-over-InfiniBand driver in Rust (DKMS source)
BuildArch:      noarch
Requires:       bindgen-cli >= 0.71, gcc, make, openssl, rust >= 1.85, rust-src
Recommends:     kernel-devel
Requires(post): dkms >= 3.0
Requires(preun): dkms >= 3.0
Requires(posttrans): dracut
Requires(postun): dracut
Requires:       dkms >= 3.0

%description dkms
DKMS builds the module ipoib_rs from this source for each kernel that has its
headers installed. Nothing loads the module in place of ib_ipoib until
ipoib-rs-switch is installed.

%package switch
Summary:        Load ipoib_rs in place of ib_ipoib
BuildArch:      noarch
Requires:       kmod
Requires(posttrans): dracut
Requires(postun): dracut

%description switch
While this package is installed, whatever asks for the module ib_ipoib gets
ipoib_rs, in the initramfs too. Where ipoib_rs is missing or the kernel refuses
it, ib_ipoib is loaded as before.

%package -n ipoibstat
Summary:        Show the state of IP-over-InfiniBand interfaces
# The crates are linked in.
License:        GPL-2.0-only AND MIT

%description -n ipoibstat
This command shows the port, peers, multicast groups and drops of each
interface of ipoib_rs or ib_ipoib. It says why a link has no carrier or a peer
cannot be reached, follows changes, and writes metrics for Prometheus.

%package -n ipoib-acceptance
Summary:        Test IP over InfiniBand between two nodes
BuildArch:      noarch
Requires:       ethtool, iproute, iputils, python3 >= 3.9
Recommends:     iperf3, openssh-clients

%description -n ipoib-acceptance
This command checks both modes, MTUs, IPv6, multicast, a partition and the
integrity of data between this node and a peer. It measures throughput, CPU
time and latency, and compares them with a saved run of another driver.

%prep
%setup -q -a 1

%build
CRATES=$PWD/crates packaging/stage staged ipoib-rs-dkms ipoib-rs-switch ipoibstat ipoib-acceptance

%install
cp -a staged/. %{buildroot}
mv %{buildroot}%{_datadir}/zsh/vendor-completions %{buildroot}%{_datadir}/zsh/site-functions
# Fedora has no sbin of its own.
mv %{buildroot}/usr/sbin commands
mv commands %{buildroot}%{_sbindir}
rm -r %{buildroot}%{_datadir}/initramfs-tools

%check
%{buildroot}%{_sbindir}/ipoibstat --version | grep -F %{version}
%{buildroot}%{_sbindir}/ipoib-acceptance --help

%post dkms
# DKMS says why it passes over a kernel, which then runs ib_ipoib.
dkms add %{name}/%{version} || :
for kernel in /lib/modules/*/build; do
    [ ! -d "$kernel" ] || dkms install %{name}/%{version} -k "$(basename "${kernel%%/build}")" || :
done

%preun dkms
# When the same version is installed again, this runs after the new package has built the module.
if [ "$1" -eq 0 ] || [ "$(ls -d %{_usrsrc}/%{name}-*/dkms.conf | wc -l)" -gt 1 ]; then
    dkms remove %{name}/%{version} --all || :
fi

%postun dkms
# An initramfs keeps its own copy of the module, whether the switch stays or has already gone.
[ "$1" -gt 0 ] || dracut --force --regenerate-all || :

%posttrans dkms
dracut --force --regenerate-all || :

%posttrans switch
dracut --force --regenerate-all || :

%postun switch
[ "$1" -gt 0 ] || dracut --force --regenerate-all || :

%files dkms
%license COPYING
%doc %{_datadir}/doc/ipoib-rs-dkms
%{_usrsrc}/%{name}-%{version}

%files switch
%license COPYING
%doc Documentation/install.md
%{_prefix}/lib/dracut/modules.d/90ipoib-rs
%{_prefix}/lib/modprobe.d/ipoib-rs.conf

%files -n ipoibstat
%license COPYING
%doc %{_datadir}/doc/ipoibstat
%{_datadir}/bash-completion/completions/ipoibstat
%{_datadir}/fish/vendor_completions.d/ipoibstat.fish
%{_datadir}/zsh/site-functions/_ipoibstat
%{_mandir}/man8/ipoibstat.8*
%{_prefix}/lib/systemd/system/ipoibstat-metrics.*
%{_prefix}/lib/systemd/system-preset/90-ipoibstat.preset
%{_sbindir}/ipoibstat

%files -n ipoib-acceptance
%license COPYING
%doc %{_datadir}/doc/ipoib-acceptance
%{_datadir}/ipoib-acceptance
%{_mandir}/man8/ipoib-acceptance.8*
%{_sbindir}/ipoib-acceptance

%changelog
* Wed Dec 30 2026 ipoib-rs maintainers <maintainers@ipoib-rs.invalid> - 0.2.0-1
- First release as RPM packages.
