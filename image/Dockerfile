# Every part of a release. The targets are uboot-tools, initramfs, node-control, kubernetes-checksums, root, medium
# and lab. components/monok8s_pulumi/build/releaseinputs.py says which stages and files count for which release's id.
# The builder holds the workstation's CA certificates, so no shipped stage may descend from it.
# The builder's stages run on the workstation's processor, and those from `base` on ARCHITECTURE's, under emulation.
ARG BUILDER
# Local images with files under /additions: see components/monok8s_pulumi/build/additions.py.
ARG OVERLAY=no-additions
ARG PRELOAD=no-additions
ARG CLUSTER=cluster-tree
# addon-tree, if ADDONS names any.
ARG ADDON_IMAGES=no-additions
# The same, with the files of Debian that the lock file pins. No others go into a release: see build/debian/.
ARG SYSTEM_PACKAGES=no-additions
ARG ADDED_PACKAGES=no-additions
ARG UBOOT_SOURCE=no-additions
ARG UEFI_PACKAGES=no-additions
# Where cluster-tree gets Kubernetes: conda or go.
ARG KUBERNETES_FROM=conda
# For a board with U-Boot, BOOT is u-boot and KERNEL is what kernel/Dockerfile has built. With UEFI, BOOT is uefi.
ARG BOOT=no-boot
ARG KERNEL=no-boot
# The image that the target uboot-tools has built.
ARG UBOOT_TOOLS=uboot-tools
# For the flavor alpine, ALPINE and CRIO are local images with an archive each: see build/fetch/alpine.py.
ARG FLAVOR=debian
ARG ALPINE=no-additions
ARG CRIO=no-additions

FROM scratch AS no-additions
WORKDIR /additions

FROM ${BUILDER} AS tools
ENV DEBIAN_FRONTEND=noninteractive PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore \
    PIP_CERT=/etc/workstation-ca.pem SSL_CERT_FILE=/etc/workstation-ca.pem
RUN apt-get update -qq \
 && apt-get install -qq --no-install-recommends cpio erofs-utils gcc libc6-dev mmdebstrap python3-pip zstd >/dev/null
COPY image/build/requirements.txt /src/
RUN pip install -q --require-hashes -r /src/requirements.txt

FROM tools AS conda
COPY image/build/conda.py image/versions.json /src/

FROM conda AS kubernetes-from-conda
ARG KUBERNETES
RUN python3 /src/conda.py /src/versions.json /out kubernetes "$KUBERNETES"

FROM conda AS go-on-amd64
RUN python3 /src/conda.py /src/versions.json /conda go

FROM tools AS go-on-arm64
COPY image/build/tarball.py image/versions.json /src/
RUN python3 /src/tarball.py /src/versions.json /conda go-on-arm64

FROM go-on-${BUILDARCH} AS go
ENV PATH=/conda/go/bin:/conda/bin:$PATH CGO_ENABLED=0 GOTOOLCHAIN=local GOFLAGS=-trimpath \
    GOCACHE=/cache/build GOMODCACHE=/cache/modules

FROM go AS kubernetes-module
COPY image/go/kubernetes /module
ARG KUBERNETES
RUN --mount=type=cache,id=monok8s-go,target=/cache cd /module && python3 build.py resolve "$KUBERNETES" /out

# The workstation compares them with its lock file before anything is compiled.
FROM scratch AS kubernetes-checksums
COPY --from=kubernetes-module /out /

FROM kubernetes-module AS kubernetes-from-go
ARG KUBERNETES
ARG ARCHITECTURE
RUN --mount=type=cache,id=monok8s-go,target=/cache cd /module \
 && GOARCH=$ARCHITECTURE python3 build.py compile "$KUBERNETES" /out/bin

FROM kubernetes-from-${KUBERNETES_FROM} AS kubernetes

# Go gives up on a download at the first fault, so the stages from this one fetch their modules with `go list` first.
FROM go AS go-cross
ARG ARCHITECTURE
ENV GOARCH=$ARCHITECTURE

FROM go-cross AS etcd
ARG ETCD
COPY image/go/etcd-${ETCD} /module
RUN --mount=type=cache,id=monok8s-go,target=/cache cd /module \
 && for pause in 2 5 15; do go list -deps tool >/dev/null && break; sleep $pause; done \
 && go build -ldflags=-s -o /out/etcd go.etcd.io/etcd/server/v3 \
 && go build -ldflags=-s -o /out/etcdctl go.etcd.io/etcd/etcdctl/v3 \
 && go build -ldflags=-s -o /out/etcdutl go.etcd.io/etcd/etcdutl/v3

FROM go-cross AS coredns
COPY image/go/coredns /module
RUN --mount=type=cache,id=monok8s-go,target=/cache cd /module \
 && for pause in 2 5 15; do go list -deps . >/dev/null && break; sleep $pause; done \
 && go build -ldflags=-s -o /out/coredns .

FROM go-cross AS containerd
COPY image/go/containerd /module
RUN --mount=type=cache,id=monok8s-go,target=/cache cd /module \
 && for pause in 2 5 15; do go list -deps tool >/dev/null && break; sleep $pause; done \
 && own=github.com/containerd/containerd/v2 \
 && go build -tags=no_devmapper,no_zfs,no_tracing,urfave_cli_no_docs -o /out/ \
        -ldflags="-s -X $own/version.Version=$(go list -m -f '{{.Version}}' $own)" tool

# /triplet starts the names of ARCHITECTURE's C compiler and its tools.
FROM tools AS c-cross
ARG ARCHITECTURE
RUN echo "$ARCHITECTURE-linux-gnu" | sed 's/amd64/x86_64/; s/arm64/aarch64/' > /triplet && apt-get update -qq \
 && apt-get install -qq --no-install-recommends "gcc-$(tr _ - < /triplet)" \
        $([ "$ARCHITECTURE" = "$(dpkg --print-architecture)" ] || echo "libc6-dev-$ARCHITECTURE-cross") >/dev/null

FROM c-cross AS pause
COPY image/pause.c /src/
RUN mkdir /out && "$(cat /triplet)-gcc" -Os -Wall -Werror -static -s -o /out/pause /src/pause.c

FROM tools AS libraries
COPY image/node-requirements.txt /src/
ARG ARCHITECTURE
RUN pip install -q --require-hashes --no-compile --only-binary :all: -r /src/node-requirements.txt \
        $(for libc in 2_28 2_17; do \
              echo "--platform=manylinux_${libc}_$ARCHITECTURE"; done | sed 's/amd64/x86_64/; s/arm64/aarch64/') \
        --target /out/usr/lib/python3/dist-packages \
 && rm -rf /out/usr/lib/python3/dist-packages/bin \
 && python3 -m compileall -q --invalidation-mode unchecked-hash -s /out -p / /out

# Checkouts differ in their modes and their empty folders, so each stage that copies source sets those right.
FROM libraries AS runtime
COPY node-runtime/monok8s /out/usr/lib/python3/dist-packages/monok8s
COPY node-runtime/ctl /out/usr/local/bin/ctl
RUN python3 -m compileall -q --invalidation-mode unchecked-hash -s /out -p / /out && find /out -type d -empty -delete \
 && chmod -R a-xs,u=rwX,go=rX /out && chmod 755 /out/usr/local/bin/ctl

FROM ${UBOOT_SOURCE} AS uboot-source

# Static, so that they also run in a pod or in a vendor's recovery system.
FROM c-cross AS uboot-tools-build
RUN --mount=from=uboot-source,source=/additions,target=/mnt \
    apt-get update -qq && apt-get install -qq --no-install-recommends bison bzip2 flex make xz-utils >/dev/null \
 && mkdir /u-boot /out && cd /u-boot && tar -xf /mnt/u-boot.tar --strip-components=1 --exclude='*/dts/upstream' \
 && make -s tools-only_defconfig && make -s CROSS_COMPILE="$(cat /triplet)-" HOSTLDFLAGS=-static envtools \
 && cp tools/env/fw_printenv /out/ && ln -s fw_printenv /out/fw_setenv && rm -rf /u-boot

FROM scratch AS uboot-tools
COPY --from=uboot-tools-build /out /

FROM ${UBOOT_TOOLS} AS uboot-tools-image

FROM tools AS indexer
RUN apt-get update -qq && apt-get install -qq --no-install-recommends apt-utils >/dev/null

FROM ${SYSTEM_PACKAGES} AS system-packages

FROM indexer AS system-repository
COPY --from=system-packages /additions /repository
RUN cd /repository && apt-ftparchive packages . > Packages

# A root's only source for apt is /mnt. The workstation has checked each file there against the lock file.
FROM tools AS bootstrap
ARG ARCHITECTURE
COPY image/build/dpkg-excludes image/packages/base /src/
RUN --mount=from=system-repository,source=/repository,target=/mnt \
    mmdebstrap --quiet --mode=root --skip=chroot/mount,check/qemu --variant=apt --dpkgopt=/src/dpkg-excludes \
        --include="$(paste -sd, /src/base)" --architectures="$ARCHITECTURE" '' /out 'deb [trusted=yes] copy:/mnt ./' \
 && rm -f /out/etc/ssh/ssh_host_* /out/etc/hostname /out/etc/resolv.conf /out/etc/machine-id \
 && python3 -m compileall -qf --invalidation-mode unchecked-hash -s /out -p / /out/usr/lib/python3.*

# What the installer and a node share.
FROM scratch AS base
COPY --from=bootstrap /out /
COPY --from=uboot-tools-image / /usr/bin/

# kubeadm takes any systemctl for a sign that systemd runs the services, so there must be none.
FROM base AS system
RUN --mount=from=system-repository,source=/repository,target=/mnt --mount=source=image/packages/system,target=/wanted \
    printf '#!/bin/sh\nexit 101\n' > /usr/sbin/policy-rc.d && chmod 755 /usr/sbin/policy-rc.d \
 && apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $(cat /wanted) >/dev/null \
 && apt-get clean && ! command -v systemctl \
 && rm -rf /usr/sbin/policy-rc.d /var/lib/apt/lists/* /etc/init.d/* /etc/runlevels/*/* /etc/rc?.d

FROM base AS initramfs-tree
COPY image/build/closure.py /src/
COPY initramfs /out
RUN python3 /src/closure.py /out /usr/sbin/dmsetup /usr/sbin/e2fsck /usr/bin/chattr && rm /out/bin \
 && mkdir /out/bin && cp /usr/bin/busybox /out/bin/ && ln -s busybox /out/bin/sh && chmod -R 00755 /out
RUN --mount=from=runtime,source=/out,target=/runtime \
    PYTHONPATH=/runtime/usr/lib/python3/dist-packages python3 /out/constants.py /out && rm /out/constants.py

FROM scratch AS initramfs
COPY --from=initramfs-tree /out /

FROM base AS node-control-tree
COPY --from=runtime /out /
COPY image/build/closure.py /src/
RUN python3 /src/closure.py /out /usr/bin/python3 /usr/lib/python3 /usr/lib/python3.* /usr/local/bin/ctl \
        /usr/bin/nsenter /usr/bin/busybox /usr/bin/fw_printenv /usr/bin/fw_setenv /etc/ssl/certs/ca-certificates.crt \
 && ln -s certs/ca-certificates.crt /out/etc/ssl/cert.pem

FROM scratch AS node-control
COPY --from=node-control-tree /out /
ENV PATH=/usr/local/bin:/usr/bin SSL_CERT_FILE=/etc/ssl/cert.pem
ENTRYPOINT ["/usr/local/bin/ctl"]

FROM system AS cluster-tree
COPY image/build/closure.py image/build/oci.py image/build/cluster.py /src/
RUN --mount=from=kubernetes,source=/out/bin,target=/parts/kubernetes \
    --mount=from=etcd,source=/out,target=/parts/etcd \
    --mount=from=coredns,source=/out,target=/parts/coredns \
    --mount=from=pause,source=/out,target=/parts/pause \
    python3 -B /src/cluster.py /parts /additions

# They need a later Go than Kubernetes does. Go fetches it as a module, and checks it as one.
FROM go-cross AS addon-tree
ENV GOTOOLCHAIN=go1.27.3
COPY image/go/addons image/build/oci.py /src/
ARG ADDONS
RUN --mount=type=cache,id=monok8s-go,target=/cache --mount=from=base,target=/base \
    python3 -B /src/build.py /base /additions $ADDONS

FROM ${ADDON_IMAGES} AS addon-images

FROM ${ADDED_PACKAGES} AS debian-packages

FROM indexer AS debian-repository
COPY --from=debian-packages /additions /repository
RUN cd /repository && apt-ftparchive packages . > Packages

FROM system AS debian-system
ARG PACKAGES
RUN --mount=from=debian-repository,source=/repository,target=/mnt \
    --mount=source=image/build/packages.py,target=/packages.py python3 -B /packages.py "$PACKAGES"
COPY --from=containerd /out /usr/bin/

FROM ${CLUSTER} AS cluster

FROM ${OVERLAY} AS overlay

FROM ${PRELOAD} AS saved-images

FROM tools AS preload
COPY image/build/oci.py image/build/archives.py /src/
RUN --mount=from=saved-images,source=/additions,target=/saved python3 -B /src/archives.py /saved /out

FROM ${ALPINE} AS alpine-archive

FROM ${CRIO} AS crio-archive

FROM tools AS alpine-unpacked
RUN --mount=from=alpine-archive,source=/additions,target=/in \
    mkdir /out && tar -xzf /in/archive.tar.gz --numeric-owner -C /out

# apk speaks HTTPS. The workstation's certificates are mounted for it, and so stay out of the image.
FROM scratch AS alpine-base
COPY --from=alpine-unpacked /out /
RUN --mount=from=tools,source=/etc/workstation-ca.pem,target=/mnt/ca.pem \
    SSL_CERT_FILE=/mnt/ca.pem apk add --no-cache --no-progress --upgrade \
        age ca-certificates chrony coreutils device-mapper e2fsprogs e2fsprogs-extra ethtool iproute2 iptables \
        keepalived kmod nftables openrc openssh-keygen openssh-server openssl procps-ng python3 skopeo util-linux zstd \
 && python3 -m compileall -qf --invalidation-mode unchecked-hash /usr/lib/python3.*
COPY --from=uboot-tools-image / /usr/bin/

# Its own pip picks the wheels for musl and for its Python. They lie where Debian has them.
FROM alpine-base AS alpine-libraries
COPY image/node-requirements.txt /src/
RUN --mount=from=tools,source=/etc/workstation-ca.pem,target=/mnt/ca.pem \
    export SSL_CERT_FILE=/mnt/ca.pem PIP_CERT=/mnt/ca.pem PIP_ROOT_USER_ACTION=ignore \
 && apk add --no-cache --no-progress py3-pip \
 && pip install -q --require-hashes --no-compile --only-binary :all: -r /src/node-requirements.txt \
        --target /out/usr/lib/python3/dist-packages \
 && rm -rf /out/usr/lib/python3/dist-packages/bin \
 && python3 -m compileall -q --invalidation-mode unchecked-hash -s /out -p / /out \
 && site=/out$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))') \
 && mkdir -p "$site" && echo /usr/lib/python3/dist-packages > "$site/monok8s.pth"

FROM alpine-libraries AS alpine-runtime
COPY node-runtime/monok8s /out/usr/lib/python3/dist-packages/monok8s
COPY node-runtime/ctl /out/usr/local/bin/ctl
RUN python3 -m compileall -q --invalidation-mode unchecked-hash -s /out -p / /out && find /out -type d -empty -delete \
 && chmod -R a-xs,u=rwX,go=rX /out && chmod 755 /out/usr/local/bin/ctl

FROM alpine-base AS alpine-with-packages
ARG PACKAGES
RUN --mount=from=tools,source=/etc/workstation-ca.pem,target=/mnt/ca.pem \
    --mount=source=image/build/packages.py,target=/mnt/packages.py \
    --mount=source=image/build/apk.py,target=/mnt/apk.py \
    SSL_CERT_FILE=/mnt/ca.pem python3 -B /mnt/apk.py "$PACKAGES"

FROM base AS glibc
COPY image/build/closure.py image/build/glibc.py /src/
RUN --mount=from=cluster,source=/additions,target=/parts/cluster \
    python3 -B /src/glibc.py /parts/cluster/usr/local/bin /out

FROM tools AS alpine-tree
COPY image/build/alpine.py /src/
RUN --mount=from=alpine-with-packages,target=/parts/system \
    --mount=from=glibc,source=/out,target=/parts/glibc \
    --mount=from=crio-archive,source=/additions,target=/parts/crio \
    python3 -B /src/alpine.py /parts /out

FROM scratch AS alpine-system
COPY --from=alpine-tree /out /
RUN --mount=source=image/build/alpine_check.py,target=/mnt/alpine_check.py \
    --mount=from=cluster,source=/additions,target=/mnt/cluster \
    --mount=from=alpine-runtime,source=/out,target=/mnt/runtime \
    python3 -B /mnt/alpine_check.py /mnt/cluster /mnt/runtime

FROM runtime AS debian-runtime

FROM ${FLAVOR}-system AS flavor-system

FROM ${FLAVOR}-runtime AS flavor-runtime

FROM base AS installer-tree
RUN --mount=source=image/build/timestamps.py,target=/mnt/timestamps.py python3 -B /mnt/timestamps.py / \
 && rm -rf /var/lib/dpkg /var/cache /var/log /usr/lib/apt /usr/lib/*/libapt* /usr/lib/*/gconv /usr/lib/*/perl-base \
        /usr/bin/apt* /usr/bin/dpkg* /usr/bin/perl* /usr/bin/sqv /usr/share/zoneinfo
COPY --from=runtime /out /
COPY image/installer/init /init
COPY image/root/etc/ssh/sshd_config /etc/ssh/sshd_config
ARG BOARD
RUN chmod 755 /init && chmod 644 /etc/ssh/sshd_config && printenv BOARD > /usr/lib/monok8s/board.json

FROM tools AS installer
COPY image/build/cpio.py /src/
RUN --mount=from=installer-tree,target=/tree,rw python3 /src/cpio.py /tree /installer.img

FROM scratch AS no-boot
WORKDIR /parts

FROM ${KERNEL} AS kernel

FROM scratch AS u-boot
COPY --from=kernel /kernel /parts/kernel
COPY --from=installer /installer.img /parts/

FROM ${UEFI_PACKAGES} AS uefi-packages

FROM c-cross AS uefi-tools
RUN apt-get update -qq && apt-get install -qq --no-install-recommends kmod >/dev/null

FROM uefi-tools AS uefi-kernel
COPY image/uefi/unpack.py image/uefi/drivers image/uefi/*.conf image/build/cpio.py /src/
RUN --mount=from=uefi-packages,source=/additions,target=/mnt --mount=from=base,target=/base \
    for package in /mnt/*.deb; do dpkg-deb -x "$package" /debian || exit; done \
 && python3 -B /src/unpack.py /debian /base /parts && rm -rf /debian \
 && for package in /mnt/*.deb; do dpkg-deb --field "$package" && printf 'Status: install ok installed\n\n'; done \
        > /parts/packages

FROM uefi-tools AS uefi-selector
COPY image/uefi/selector.* /src/
ARG ARCHITECTURE
RUN --mount=from=uefi-packages,source=/additions,target=/mnt --mount=source=node-runtime,target=/runtime \
    dpkg-deb -x /mnt/gnu-efi.deb /debian \
 && SOURCE_DATE_EPOCH=0 PYTHONPATH=/runtime python3 -B /src/selector.py "$ARCHITECTURE" /debian /selector.efi

FROM scratch AS uefi
COPY --from=uefi-kernel /parts /parts
COPY --from=uefi-selector /selector.efi /parts/
COPY --from=installer /installer.img /parts/

FROM ${BOOT} AS boot

FROM tools AS packer-tools
COPY image/node-requirements.txt /src/
RUN apt-get update -qq \
 && apt-get install -qq --no-install-recommends cryptsetup-bin device-tree-compiler e2fsprogs fdisk \
        systemd-ukify u-boot-tools >/dev/null \
 && pip install -q --require-hashes -r /src/node-requirements.txt
ENV PYTHONPATH=/runtime

FROM packer-tools AS packer
COPY image/build /src/build
COPY image/root /src/root
COPY image/alpine /src/alpine
COPY image/installer /src/installer
COPY image/alpine-versions.json /src/
COPY node-runtime /runtime

FROM packer AS pack
ARG RELEASE
ARG INPUTS={}
ARG BOARD
ARG FLAVOR
RUN --mount=from=flavor-system,target=/parts/system \
    --mount=from=base,target=/parts/base \
    --mount=from=cluster,source=/additions,target=/parts/cluster \
    --mount=from=flavor-runtime,source=/out,target=/parts/runtime \
    --mount=from=node-control,target=/parts/node-control \
    --mount=from=initramfs,target=/parts/initramfs \
    --mount=from=addon-images,source=/additions,target=/parts/addons \
    --mount=from=preload,source=/out,target=/parts/preload \
    --mount=from=overlay,source=/additions,target=/parts/overlay \
    --mount=from=boot,source=/parts,target=/parts/boot \
    python3 -B /src/build/pack.py /parts /out

FROM scratch AS root
COPY --from=pack /out /bundle

FROM packer-tools AS medium
RUN apt-get update -qq && apt-get install -qq --no-install-recommends dosfstools mtools qemu-utils xorriso >/dev/null
COPY --from=packer /src /src
COPY --from=packer /runtime /runtime
COPY --from=boot /parts /parts
ENTRYPOINT ["python3", "-B", "/src/build/medium.py"]

# The stand-in for a board's firmware and kernel, with the installer in its USB port.
FROM system AS lab
COPY --from=runtime /out /
COPY --from=installer /installer.img /medium/
COPY image/boards/lab/*.py /firmware/
ENTRYPOINT ["python3", "-Bu", "/firmware/firmware.py"]
