"""The two distributions that a release can be built on."""

from enum import StrEnum


class Flavor(StrEnum):
    DEBIAN = "debian"
    ALPINE = "alpine"

    @property
    def runtime(self) -> str:
        """The container runtime's service."""
        return "crio" if self is Flavor.ALPINE else "containerd"

    @property
    def cri_socket(self) -> str:
        return f"unix:///run/{self.runtime}/{self.runtime}.sock"

    def change_refused(self, node: str, to: "Flavor") -> str:
        """The message for an upgrade to a release of another flavor."""
        return (
            f"{node} runs {self}, and an upgrade to {to} would remove {self.runtime} and its images, which the "
            f"kubelet needs; stay with image.flavor {self}, or flash the device anew"
        )
