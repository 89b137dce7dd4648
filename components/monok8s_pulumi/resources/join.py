"""The address and credentials of an external cluster that the stack's workers join."""

from dataclasses import dataclass
from typing import Self

import pulumi

from monok8s_pulumi.config import StackConfig, joining
from monok8s_pulumi.resources import outputs
from monok8s_pulumi.steps.requests import JoinTerms


@dataclass(frozen=True, kw_only=True)
class Join:
    endpoint: str
    """As host:port."""
    ca_cert_hash: str = ""
    """Needed with a token."""
    token: pulumi.Input[str] | None = None
    kubeconfig: pulumi.Input[str] | None = None
    """With it the stack makes its own tokens, and upgrades its workers."""

    def __post_init__(self) -> None:
        if self.kubeconfig is None and (self.token is None or not self.ca_cert_hash):
            raise pulumi.RunError("a Join needs a kubeconfig, or a token and a ca_cert_hash")

    @classmethod
    def of(cls, config: StackConfig) -> Self | None:
        """Builds it from a configuration that `load_config` has checked. None for a stack with its own cluster."""
        token, text = ((pulumi.Config().get(key) or "").strip() for key in (joining.TOKEN, joining.KUBECONFIG))
        endpoint, ca_hash = config.join.endpoint, config.join.ca_cert_hash
        if text:
            access = joining.access(text)
            secret = pulumi.Output.secret(access.text)
            return cls(endpoint=endpoint or access.endpoint, ca_cert_hash=ca_hash, kubeconfig=secret)
        if token:
            return cls(endpoint=endpoint, ca_cert_hash=ca_hash, token=pulumi.Output.secret(joining.token(token)))
        return None

    @property
    def terms(self) -> pulumi.Output[JoinTerms]:
        """All the values as one secret, whether or not each was marked as secret."""
        terms = outputs.call(
            JoinTerms,
            endpoint=self.endpoint,
            ca_cert_hash=self.ca_cert_hash,
            token=self.token or "",
            kubeconfig=self.kubeconfig or "",
        )
        return pulumi.Output.secret(terms)
