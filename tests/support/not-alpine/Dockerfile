# Debian, bent into the shape of Alpine's root: /bin and /sbin of its own, apk, a locked root.
ARG SYSTEM
ARG BUILDER
FROM ${BUILDER} AS builder
FROM ${SYSTEM}
# A root knows no archive.
RUN rm /etc/apt/sources.list
COPY --from=builder /etc/apt /etc/apt
RUN apt-get update -qq && apt-get install -qq --no-install-recommends python3-pip skopeo >/dev/null && apt-get clean
COPY apk /usr/sbin/apk
RUN rm -rf /usr/lib/cni /usr/bin/containerd* /usr/bin/ctr /usr/sbin/runc /usr/bin/runc /etc/containerd /var/lib/apt \
        /usr/bin/fw_printenv /usr/bin/fw_setenv \
 && mkdir -p /usr/lib/apk/db /etc/conf.d && touch /usr/lib/apk/db/installed && chmod 755 /usr/sbin/apk \
 && sed -i 's/^root:[^:]*/root:!/' /etc/shadow \
 && rm /bin /sbin && mkdir /bin /sbin && ln -s ../usr/bin/dash /bin/sh \
 && mv /usr/bin/busybox /usr/bin/mount /bin/ && mv /usr/sbin/openrc* /usr/sbin/apk /sbin/ \
 && ln -s /bin/busybox /sbin/init && ln -s /bin/busybox /bin/timeout
