# Debian's U-Boot for arm64 QEMU, built as for a board with a redundant environment.
ARG BUILDER

FROM ${BUILDER} AS build
RUN find /etc/apt -name '*.list' -exec sed -i 'p; s/^deb /deb-src /' {} + \
 && find /etc/apt -name '*.sources' -exec sed -i 's/^Types: deb$/& deb-src/' {} + && apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends bc bison bzip2 flex gcc \
        gcc-aarch64-linux-gnu libc6-dev libgnutls28-dev libssl-dev make python3 uuid-dev xz-utils >/dev/null
WORKDIR /u-boot
RUN apt-get source -qq --download-only --tar-only u-boot && rm -f ./*.asc \
 && tar -xf u-boot_*.orig.tar.* --strip-components=1 --exclude='*/dts/upstream/src' \
 && make -s qemu_arm64_defconfig \
 && scripts/config -e SYS_REDUNDAND_ENVIRONMENT -d ENV_IS_IN_FLASH -e ENV_IS_NOWHERE -d EFI_LOADER -d VIDEO -d TPM \
 && make -s olddefconfig && grep -qx CONFIG_SYS_REDUNDAND_ENVIRONMENT=y .config \
 && nice make -s -j"$(nproc)" CROSS_COMPILE=aarch64-linux-gnu- u-boot.bin

FROM scratch
COPY --from=build /u-boot/u-boot.bin /
