# SPDX-License-Identifier: GPL-2.0
#
# The commands. What is compiled, and how, is in Kbuild.

KERNEL ?= stock
DRIVER ?= ours
HCA ?= softib
PAGES ?= 4k
MO ?= $(CURDIR)/build/kdir
MODULE ?= $(if $(KDIR),$(MO)/ipoib_rs.ko)

# What runs a command with the guest's architecture.
with-arch := $(if $(filter arm64 aarch64,$(ARCH)),scripts/with-series arm64-$(subst K,k,$(PAGES)))

.DEFAULT_GOAL := $(if $(KDIR),modules,help)
.PHONY: help modules demo bench shell practice check test test-full soak lint clean
.PHONY: deb rpm patches install uninstall doc rust-analyzer

help:
	@echo 'make demo        two hosts on a software fabric, in QEMU [HCA=connectx] [ARCH=arm64 [PAGES=16k|64k]]'
	@echo 'make shell       the same guest, interactive [KERNEL=debug] [DRIVER=ib_ipoib|both|none] [HCA=connectx]'
	@echo 'make practice    a guest that runs ib_ipoib, on which to try the packages [COMMAND=SCRIPT]'
	@echo 'make check       linters, host tests, and a few selftests in one guest'
	@echo 'make test        linters, host tests, and selftests on both kernels'
	@echo 'make test-full   the same and the slow selftests'
	@echo 'make bench       both drivers side by side, by instruction count [BENCH=--help]'
	@echo 'make soak        random faults and commands under traffic [MINUTES=30] [SEED=N] [KERNEL=stock]'
	@echo 'make lint        the linters alone'
	@echo "make modules     the modules for the guest's kernel, in build/stock [KERNEL=debug]"
	@echo 'make KDIR=DIR    the modules for a kernel'\''s headers, in build/kdir [MO=DIR] [UPSTREAM=DIR] [LLVM=1]'
	@echo 'make deb         Debian packages, in build/deb [KDIR=DIR|MODULE=FILE]'
	@echo 'make rpm         RPM packages, in build/rpm [KDIR=DIR|MODULE=FILE]'
	@echo "make patches     a series that builds the driver into your own kernel, in build/patches"
	@echo 'make install     install them on this machine [SWITCH=1] [RELEASE=NAME] [DESTDIR=DIR]'
	@echo 'make uninstall   remove them'
	@echo 'make doc         the rustdoc of the library crates, in build/doc'
	@echo 'make rust-analyzer  rust-project.json, for an editor'
	@echo 'make clean       remove build/; the cache stays'
	@echo
	@echo 'scripts/vm --help shows how to run a script or one test in the guest.'

modules:
ifdef KDIR
	@upstream=$$(scripts/make/upstream) && \
		scripts/make/link-sources $(MO) $(MAKE) -C $(KDIR) M=$(abspath $(MO)) MO= UPSTREAM=$$upstream modules
	@ls $(abspath $(MO))/*.ko
else
	@$(with-arch) scripts/make/modules $(KERNEL)
endif

demo:
	@$(with-arch) scripts/vm --kernel $(KERNEL) --driver $(DRIVER) --hca $(HCA) scripts/guest/demo

shell:
	@$(with-arch) scripts/vm --kernel $(KERNEL) --driver $(DRIVER) --hca $(HCA)

practice: deb
	@scripts/vm --driver packages $(COMMAND)

check:
	@scripts/test --smoke

test:
	@scripts/test

test-full:
	@scripts/test --full

bench:
	@scripts/bench/run $(BENCH)

soak: KERNEL = debug
soak:
	@scripts/checks/soak $(KERNEL) $(or $(MINUTES),30) $(SEED)

lint:
	@scripts/checks/lint

doc patches rust-analyzer:
	@scripts/make/$@

deb rpm: $(if $(KDIR),modules)
	@scripts/make/$@ $(MODULE)

install:
	@packaging/install

uninstall:
	@packaging/install --remove

clean:
	rm -rf build
