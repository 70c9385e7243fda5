# SPDX-License-Identifier: GPL-2.0
#
# Packages a module that has been built. In a checkout:
#   rpmbuild -bb --define "_sourcedir $PWD" --define "module FILE" packaging/ipoib-rs-modules.spec

%global kernel %(modinfo -F vermagic %{module} | cut -d' ' -f1)
# Stripping would destroy a signature.
%global debug_package %{nil}
%global __os_install_post %{nil}

Name:           ipoib-rs-modules-%{kernel}
Version:        %(cat %{_sourcedir}/VERSION)
Release:        1%{?dist}
Summary:        IP-over-InfiniBand driver in Rust (module for one kernel)
License:        GPL-2.0-only
Requires:       kernel-uname-r = %{kernel}
Requires(posttrans): dracut, kmod
Requires(postun): dracut, kmod
Conflicts:      ipoib-rs-dkms

%description
The module ipoib_rs for one kernel, for nodes that have no compiler. Nothing
loads it in place of ib_ipoib until ipoib-rs-switch is installed.

%install
MODULE=%{module} %{_sourcedir}/packaging/stage %{buildroot} %{name}

%posttrans
depmod %{kernel} && dracut --force --kver %{kernel} || :

%postun
[ "$1" -gt 0 ] || { depmod %{kernel} && dracut --force --kver %{kernel}; } || :

%files
%{_prefix}/lib/modules/%{kernel}/updates/ipoib_rs*.ko*
