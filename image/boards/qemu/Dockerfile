# A `qemu` device of the lab: QEMU with real U-Boot and UEFI firmware, for both architectures.
ARG BUILDER

# Debian's kernel, which shows whether Linux runs under this machine's KVM.
FROM ${BUILDER} AS probe
RUN apt-get update -qq \
 && apt-get download -qq "$(apt-cache depends "linux-image-cloud-$(dpkg --print-architecture)" \
        | sed -n 's/.*Depends: \(linux-image-.*\)/\1/p')" \
 && dpkg-deb --fsys-tarfile linux-image-*.deb | tar -xO --wildcards './boot/vmlinuz-*' > /vmlinuz

FROM ${BUILDER} AS qemu
RUN apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends device-tree-compiler dnsmasq-base \
        iproute2 iptables netcat-openbsd python3 python3-msgspec python3-webencodings python3-yaml \
        python3-virt-firmware ovmf qemu-efi-aarch64 qemu-system-arm qemu-system-x86 swtpm u-boot-qemu \
        u-boot-tools >/dev/null \
 && apt-get clean && rm -rf /usr/share/AAVMF
COPY --from=probe /vmlinuz /probe/
COPY node-runtime/monok8s/__init__.py /device/monok8s/__init__.py
COPY node-runtime/monok8s/base /device/monok8s/base
COPY node-runtime/monok8s/boot /device/monok8s/boot
COPY node-runtime/monok8s/model /device/monok8s/model
COPY image/boards/qemu/*.py /device/
WORKDIR /medium
ENTRYPOINT ["python3", "-Bu", "/device/power.py"]
